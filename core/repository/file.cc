#include "core/repository/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall {
namespace {

absl::Status Cannot(std::string_view verb, const std::string& path) {
  const int error = errno;
  const std::string context = fmt::format("cannot {} {}", verb, Quote(path));
  errno = error;
  return ErrnoError(context);
}

std::string ParentOf(std::string path) {
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  const size_t slash = path.rfind('/');
  if (slash == std::string::npos) return ".";
  return slash == 0 ? "/" : path.substr(0, slash);
}

}  // namespace

absl::StatusOr<File> File::OpenWith(std::string path, int flags) {
  File file;
  file.path_ = std::move(path);
  // Without O_NONBLOCK, opening a pipe would wait for its other end.
  file.descriptor_ = open(file.path_.c_str(),
                          flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0666);
  if (file.descriptor_ < 0 && errno == ELOOP) {
    return DataLoss("{} is a symbolic link; put a copy or a hard link there",
                    Quote(file.path_));
  }
  struct stat info = {};
  if (file.descriptor_ < 0 || fstat(file.descriptor_, &info) != 0) {
    return Cannot((flags & O_CREAT) != 0 ? "create" : "open", file.path_);
  }
  if (!S_ISREG(info.st_mode)) {
    return DataLoss("{} is not a regular file", Quote(file.path_));
  }
  file.size_ = info.st_size;
  return file;
}

absl::StatusOr<File> File::Open(std::string path) {
  return OpenWith(std::move(path), O_RDONLY);
}

absl::StatusOr<File> File::CreateNew(std::string path) {
  return OpenWith(std::move(path), O_WRONLY | O_CREAT | O_EXCL);
}

absl::StatusOr<File> File::OpenToLock(std::string path, bool create) {
  absl::StatusOr<File> file = OpenWith(path, O_RDWR | (create ? O_CREAT : 0));
  if (!absl::IsPermissionDenied(file.status())) return file;
  // Another user made it. On a local file system, reading is enough.
  absl::StatusOr<File> readable = Open(std::move(path));
  return readable.ok() ? std::move(readable) : std::move(file);
}

File::File(File&& other) noexcept { *this = std::move(other); }

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  std::swap(size_, other.size_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool File::IsDeleted() const {
  struct stat info = {};
  return fstat(descriptor_, &info) != 0 || info.st_nlink == 0;
}

absl::Status File::ReadAt(int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(descriptor_, out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return Cannot("read", path_);
    if (count == 0) {
      return DataLoss("{} was cut to {} bytes while being read", Quote(path_),
                      offset);
    }
    offset += count;
    out = out.subspan(count);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> File::ReadText() const {
  constexpr int64_t kLargest = int64_t{256} << 20;
  if (size_ > kLargest) {
    return DataLoss("{} has {}, too much for a repository's JSON file",
                    Quote(path_), FormatBytes(size_));
  }
  std::string text(size_, '\0');
  RETURN_IF_ERROR(ReadAt(0, std::as_writable_bytes(std::span(text))));
  return text;
}

absl::Status File::Append(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return Cannot("write", path_);
    bytes = bytes.subspan(count);
  }
  return absl::OkStatus();
}

void File::StartSync() const {
  sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE);
}

absl::Status File::Sync() const {
  return fsync(descriptor_) == 0 ? absl::OkStatus() : Cannot("write", path_);
}

absl::Status File::Lock() const {
  while (flock(descriptor_, LOCK_EX) != 0) {
    if (errno != EINTR) return Cannot("lock", path_);
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> File::TryLock(bool exclusive) const {
  if (flock(descriptor_, (exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB) == 0) {
    return true;
  }
  if (errno == EWOULDBLOCK) return false;
  return Cannot("lock", path_);
}

absl::Status WriteNewFile(std::string path, std::string_view text) {
  ASSIGN_OR_RETURN(const File file, File::CreateNew(std::move(path)));
  RETURN_IF_ERROR(file.Append(std::as_bytes(std::span(text))));
  return file.Sync();
}

absl::Status SyncFolder(const std::string& path) {
  const int folder = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return Cannot("open", path);
  const absl::Cleanup closer = [folder] { close(folder); };
  // Some network file systems have nothing to do for a folder, and say EINVAL.
  if (fsync(folder) != 0 && errno != EINVAL) return Cannot("write", path);
  return absl::OkStatus();
}

absl::Status CreateFolder(const std::string& path) {
  const std::string parent = ParentOf(path);
  int result = mkdir(path.c_str(), 0777);
  if (result != 0 && errno == ENOENT && parent != path) {
    RETURN_IF_ERROR(CreateFolder(parent));
    result = mkdir(path.c_str(), 0777);
  }
  if (result == 0) return SyncFolder(parent);
  return errno == EEXIST ? absl::OkStatus() : Cannot("create", path);
}

absl::StatusOr<EntryType> TypeOf(const std::string& path) {
  struct stat info = {};
  if (lstat(path.c_str(), &info) != 0) {
    if (errno == ENOENT || errno == ENOTDIR) return EntryType::kMissing;
    return Cannot("look at", path);
  }
  if (S_ISLNK(info.st_mode)) return EntryType::kLink;
  return S_ISDIR(info.st_mode) ? EntryType::kFolder : EntryType::kFile;
}

absl::StatusOr<std::vector<std::string>> ListFolder(const std::string& path) {
  DIR* folder = opendir(path.c_str());
  if (folder == nullptr) return Cannot("list", path);
  const absl::Cleanup closer = [folder] { closedir(folder); };
  std::vector<std::string> names;
  while (true) {
    errno = 0;
    const dirent* entry = readdir(folder);
    if (entry == nullptr && errno != 0) return Cannot("list", path);
    if (entry == nullptr) return names;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
}

absl::StatusOr<int64_t> RemoveAll(const std::string& path) {
  struct stat info = {};
  int64_t bytes = 0;
  if (lstat(path.c_str(), &info) == 0 && S_ISDIR(info.st_mode)) {
    const auto names = ListFolder(path);
    if (absl::IsNotFound(names.status())) return bytes;
    RETURN_IF_ERROR(names.status());
    for (const std::string& name : *names) {
      ASSIGN_OR_RETURN(const int64_t more,
                       RemoveAll(fmt::format("{}/{}", path, name)));
      bytes += more;
    }
    if (rmdir(path.c_str()) == 0) return bytes;
  } else if (unlink(path.c_str()) == 0) {
    return info.st_size;
  }
  if (errno == ENOENT) return bytes;
  return Cannot("remove", path);
}

}  // namespace rowcall
