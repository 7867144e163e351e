// The system calls that a repository needs, with errors that name the path.

#ifndef ROWCALL_CORE_REPOSITORY_FILE_H_
#define ROWCALL_CORE_REPOSITORY_FILE_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace rowcall {

// An open regular file. Closing it, or the end of the process, releases its
// lock. Reading is thread-safe.
class File {
 public:
  // These refuse a symbolic link, a pipe or a device.
  static absl::StatusOr<File> Open(std::string path);
  static absl::StatusOr<File> CreateNew(std::string path);
  // For an exclusive lock, which NFS grants only on a file open for writing.
  static absl::StatusOr<File> OpenToLock(std::string path, bool create);

  File() = default;
  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }  // When it was opened.
  bool IsDeleted() const;

  absl::Status ReadAt(int64_t offset, std::span<std::byte> out) const;
  absl::StatusOr<std::string> ReadText() const;

  absl::Status Append(std::span<const std::byte> bytes) const;
  // Asks the disk to start on what has been written, so that Sync() is short.
  void StartSync() const;
  absl::Status Sync() const;

  absl::Status Lock() const;  // Exclusive. Waits.
  // False if a lock that someone else has is in the way.
  absl::StatusOr<bool> TryLock(bool exclusive) const;

 private:
  static absl::StatusOr<File> OpenWith(std::string path, int flags);

  std::string path_;
  int descriptor_ = -1;
  int64_t size_ = 0;
};

// Creates the file and syncs it.
absl::Status WriteNewFile(std::string path, std::string_view text);

absl::Status SyncFolder(const std::string& path);

// Also creates its parents, and syncs those that gain an entry.
absl::Status CreateFolder(const std::string& path);

enum class EntryType : uint8_t { kMissing, kFolder, kLink, kFile };

// Does not follow a symbolic link at the end of `path`.
absl::StatusOr<EntryType> TypeOf(const std::string& path);

// The names in a folder, in any order.
absl::StatusOr<std::vector<std::string>> ListFolder(const std::string& path);

// Removes a file, or a folder and all in it, without following links. Returns
// the bytes that were in the files; one that is not there had none.
absl::StatusOr<int64_t> RemoveAll(const std::string& path);

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_FILE_H_
