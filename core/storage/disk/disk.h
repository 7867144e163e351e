#ifndef ROWCALL_CORE_STORAGE_DISK_DISK_H_
#define ROWCALL_CORE_STORAGE_DISK_DISK_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/descriptor.h"
#include "core/storage/disk/row_cache.h"
#include "rowcall/description.h"

namespace rowcall {

struct DiskOptions {
  bool any() const;  // Whether any table could go to disk.

  bool by_default = false;
  std::map<std::string, bool> by_name;  // Whether a table does, in any model.
  std::string directory;
  int64_t cache_bytes = 0;
};

// What a server's tables on disk share: the folder for their files, and the
// cache. Whatever loads tables takes one, or null to keep them all in memory.
// Thread-safe.
class Disk {
 public:
  // Fails, and says why, if the folder will not do.
  static absl::StatusOr<std::shared_ptr<Disk>> Open(DiskOptions options);

  // The file has no name, so it goes when it is closed or the process dies.
  absl::StatusOr<Descriptor> CreateFile() const;
  // Whether its reads and writes bypass the kernel's page cache.
  bool direct() const { return direct_; }
  absl::StatusOr<int64_t> FreeBytes() const;

  const DiskOptions& options() const { return options_; }
  RowCache& cache() const { return *cache_; }

 private:
  Disk(DiskOptions options, Descriptor folder);

  const DiskOptions options_;
  const Descriptor folder_;
  bool direct_ = false;
  std::unique_ptr<RowCache> cache_;
};

// Whether a table belongs on `disk`, which may be null.
bool GoesToDisk(const TableInfo& table, const std::shared_ptr<Disk>& disk);

}  // namespace rowcall

#endif  // ROWCALL_CORE_STORAGE_DISK_DISK_H_
