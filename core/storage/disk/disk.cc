#include "core/storage/disk/disk.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/storage/table_info.h"

namespace rowcall {

bool DiskOptions::any() const {
  return by_default || std::ranges::any_of(by_name, [](const auto& entry) {
           return entry.second;
         });
}

Disk::Disk(DiskOptions options, Descriptor folder)
    : options_(std::move(options)), folder_(std::move(folder)) {}

absl::StatusOr<std::shared_ptr<Disk>> Disk::Open(DiskOptions options) {
  const std::string name = Quote(options.directory);
  Descriptor folder(
      open(options.directory.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  struct statfs system = {};
  if (folder.get() < 0 || fstatfs(folder.get(), &system) != 0) {
    return ErrnoError("cannot open the folder " + name);
  }
  std::shared_ptr<Disk> disk(new Disk(std::move(options), std::move(folder)));
  ASSIGN_OR_RETURN(const Descriptor trial, disk->CreateFile());
  if (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC) {
    return FailedPrecondition(
        "{} is in RAM ({}), where tables would take as much memory as before; "
        "give a folder on a disk",
        name, system.f_type == TMPFS_MAGIC ? "tmpfs" : "ramfs");
  }
  disk->direct_ = fcntl(trial.get(), F_SETFL, O_DIRECT) == 0;
  ASSIGN_OR_RETURN(disk->cache_, RowCache::Create(disk->options_.cache_bytes));
  return disk;
}

absl::StatusOr<Descriptor> Disk::CreateFile() const {
  Descriptor file(
      openat(folder_.get(), ".",
             O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC | (direct_ ? O_DIRECT : 0),
             0600));
  if (file.get() < 0) {
    return ErrnoError("cannot create an unnamed file in " +
                      Quote(options_.directory));
  }
  if (!direct_) posix_fadvise(file.get(), 0, 0, POSIX_FADV_RANDOM);
  return file;
}

absl::StatusOr<int64_t> Disk::FreeBytes() const {
  struct statfs system = {};
  if (fstatfs(folder_.get(), &system) != 0) {
    return ErrnoError("cannot measure " + Quote(options_.directory));
  }
  return static_cast<int64_t>(system.f_bavail) * system.f_frsize;
}

bool GoesToDisk(const TableInfo& table, const std::shared_ptr<Disk>& disk) {
  if (disk == nullptr || FormatOf(table).bytes() == 0) return false;
  const DiskOptions& options = disk->options();
  const auto named = options.by_name.find(table.name);
  return named == options.by_name.end() ? options.by_default : named->second;
}

}  // namespace rowcall
