#ifndef ROWCALL_SERVER_VERSIONS_RESIDENT_VERSIONS_H_
#define ROWCALL_SERVER_VERSIONS_RESIDENT_VERSIONS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "core/base/memory_budget.h"
#include "core/base/mutex.h"
#include "core/repository/loader.h"
#include "core/table/snapshot.h"

namespace rowcall {

// Owns the versions that a server holds, and keeps them within its
// memory limit and its disk. A load calls Reserve() before it allocates, and
// Add() or CancelReservation() when it ends. Remove() retires a version, and a
// background thread calls Tidy() to free it once no lookup reads it.
// Thread-safe. Only Tidy() is slow.
class ResidentVersions {
 public:
  // The limit is in bytes; 0 for none. It includes the cache of `disk`, which
  // may be null. The memory in use is reported to `budget`.
  ResidentVersions(int64_t memory_limit, std::shared_ptr<MemoryBudget> budget,
                   std::shared_ptr<Disk> disk)
      : memory_limit_(memory_limit),
        budget_(std::move(budget)),
        disk_(std::move(disk)) {}

  const std::shared_ptr<Disk>& disk() const { return disk_; }

  // Sets room aside for a model's load, until Add() or CancelReservation().
  // Fails with UNAVAILABLE if room that will soon be free might make the
  // difference, and otherwise with RESOURCE_EXHAUSTED.
  absl::Status Reserve(const std::string& model, Footprint needed);
  void CancelReservation(const std::string& model);

  // `version` must come without its pin.
  void Add(LoadedVersion version);
  // Its memory counts until Tidy() has freed it.
  void Remove(const std::string& model, uint64_t version);

  std::vector<LoadedVersion> VersionsOf(const std::string& model) const;
  std::vector<std::shared_ptr<const Snapshot>> Snapshots() const;

  struct Tidied {
    bool replaced = false;    // Snapshots() has changed.
    bool unfinished = false;  // A removed snapshot still has readers.
    absl::Status problem;
  };

  // Frees the removed snapshots that nobody reads, so that no request thread
  // has to; then absorbs the deltas that were waiting for those snapshots to
  // go, and replaces each table with the result of its Settle(). For one thread
  // at a time.
  Tidied Tidy();

 private:
  using Versions = std::map<uint64_t, LoadedVersion>;

  Footprint Reserved() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Of memory. Includes the cache and the reserved bytes.
  int64_t UsedBytes() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  void FreeUnread();
  bool Replace(const std::shared_ptr<const TableShard>& table,
               const std::shared_ptr<const TableShard>& settled);

  const int64_t memory_limit_;
  const std::shared_ptr<MemoryBudget> budget_;
  const std::shared_ptr<Disk> disk_;
  mutable Mutex mutex_;
  std::map<std::string, Versions> models_
      ABSL_GUARDED_BY(mutex_);  // None is empty.
  std::vector<std::shared_ptr<const Snapshot>> removed_ ABSL_GUARDED_BY(mutex_);
  MemoryBlocks being_freed_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Footprint> reserved_ ABSL_GUARDED_BY(mutex_);
};

// Fails with RESOURCE_EXHAUSTED unless `disk` has `bytes` free beside
// `reserved`.
absl::Status CheckDiskRoom(const Disk& disk, int64_t bytes, int64_t reserved);

}  // namespace rowcall

#endif  // ROWCALL_SERVER_VERSIONS_RESIDENT_VERSIONS_H_
