#include "server/versions/resident_versions.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall {
namespace {

// What the kernel can give without swapping. Other processes take memory too.
int64_t AvailableMemory() {
  std::ifstream info("/proc/meminfo");
  for (std::string word; info >> word;) {
    if (int64_t kib = 0; word == "MemAvailable:" && info >> kib) {
      return kib << 10;
    }
  }
  return std::numeric_limits<int64_t>::max();
}

void CountMemory(const Snapshot& snapshot, MemoryBlocks& blocks) {
  for (const auto& table : snapshot.tables) table->CountMemory(blocks);
}

}  // namespace

absl::Status CheckDiskRoom(const Disk& disk, int64_t bytes, int64_t reserved) {
  ASSIGN_OR_RETURN(const int64_t free, disk.FreeBytes());
  if (bytes <= free - reserved) return absl::OkStatus();
  return ResourceExhausted(
      "it needs {} of disk, but {} has {} free; make room, or use more shards "
      "or a narrower --dtype",
      FormatBytes(bytes), Quote(disk.options().directory),
      FormatBytes(std::max<int64_t>(free - reserved, 0)));
}

Footprint ResidentVersions::Reserved() const {
  Footprint reserved;
  for (const auto& [name, size] : reserved_) reserved += size;
  return reserved;
}

int64_t ResidentVersions::UsedBytes() const {
  MemoryBlocks blocks = being_freed_;
  for (const auto& snapshot : removed_) CountMemory(*snapshot, blocks);
  for (const auto& [name, versions] : models_) {
    for (const auto& [number, version] : versions) {
      CountMemory(*version.snapshot, blocks);
    }
  }
  int64_t used = Reserved().memory + (disk_ ? disk_->options().cache_bytes : 0);
  for (const auto& [block, size] : blocks) used += size;
  return used;
}

absl::Status ResidentVersions::Reserve(const std::string& model,
                                       Footprint needed) {
  const int64_t bytes = needed.memory;
  if (bytes == 0) return absl::OkStatus();
  const int64_t available = AvailableMemory();

  const MutexLock lock(mutex_);
  const int64_t used = UsedBytes();
  const bool in_flux =
      !being_freed_.empty() || !removed_.empty() || !reserved_.empty() ||
      std::ranges::any_of(
          models_, [](const auto& entry) { return entry.second.size() > 1; });
  const ErrorFactory error =
      in_flux && bytes <= memory_limit_ ? Unavailable : ResourceExhausted;
  if (memory_limit_ > 0 && bytes > memory_limit_ - used) {
    return error(
        "it needs {} of memory, but {} of the limit of {} are in use; use "
        "more shards, a narrower --dtype or {}, or raise --memory-limit",
        FormatBytes(bytes), FormatBytes(used), FormatBytes(memory_limit_),
        disk_ ? "a smaller --cache-size" : "--storage disk");
  }
  if (memory_limit_ > 0 && bytes > available - Reserved().memory) {
    return error(
        "it needs {} of memory, which the machine does not have free; make "
        "room, or load it regardless with --memory-limit 0",
        FormatBytes(bytes));
  }
  if (needed.disk > 0) {
    const absl::Status room =
        CheckDiskRoom(*disk_, needed.disk, Reserved().disk);
    if (!room.ok()) return in_flux ? Unavailable("{}", Message(room)) : room;
  }
  if (!budget_->TrySetTableBytes(used + bytes)) {
    return Unavailable(
        "it needs {} of memory, which requests in flight are using",
        FormatBytes(bytes));
  }
  reserved_[model] = needed;
  return absl::OkStatus();
}

void ResidentVersions::CancelReservation(const std::string& model) {
  const MutexLock lock(mutex_);
  reserved_.erase(model);
  budget_->SetTableBytes(UsedBytes());
}

void ResidentVersions::Add(LoadedVersion version) {
  const std::shared_ptr<const ModelInfo> model = version.snapshot->model;
  const MutexLock lock(mutex_);
  reserved_.erase(model->name);
  models_[model->name].emplace(model->version, std::move(version));
}

void ResidentVersions::Remove(const std::string& model, uint64_t version) {
  const MutexLock lock(mutex_);
  Versions& versions = models_.at(model);
  removed_.push_back(std::move(versions.at(version).snapshot));
  versions.erase(version);
  if (versions.empty()) models_.erase(model);
}

std::vector<LoadedVersion> ResidentVersions::VersionsOf(
    const std::string& model) const {
  std::vector<LoadedVersion> versions;
  const MutexLock lock(mutex_);
  if (const auto found = models_.find(model); found != models_.end()) {
    for (const auto& [number, version] : found->second) {
      versions.push_back(version);
    }
  }
  return versions;
}

std::vector<std::shared_ptr<const Snapshot>> ResidentVersions::Snapshots()
    const {
  std::vector<std::shared_ptr<const Snapshot>> snapshots;
  const MutexLock lock(mutex_);
  for (const auto& [name, versions] : models_) {
    for (const auto& [number, version] : versions) {
      snapshots.push_back(version.snapshot);
    }
  }
  return snapshots;
}

void ResidentVersions::FreeUnread() {
  std::vector<std::shared_ptr<const Snapshot>> unread;
  const MutexLock lock(mutex_);
  for (auto& snapshot : removed_) {
    if (snapshot.use_count() > 1) continue;
    CountMemory(*snapshot, being_freed_);
    unread.push_back(std::move(snapshot));
  }
  std::erase(removed_, nullptr);
  mutex_.unlock();
  unread.clear();
  mutex_.lock();
  being_freed_.clear();
}

bool ResidentVersions::Replace(
    const std::shared_ptr<const TableShard>& table,
    const std::shared_ptr<const TableShard>& settled) {
  if (settled == table) return false;
  const MutexLock lock(mutex_);
  for (auto& [name, versions] : models_) {
    for (auto& [number, version] : versions) {
      if (std::ranges::count(version.snapshot->tables, table) == 0) continue;
      auto snapshot = std::make_shared<Snapshot>(*version.snapshot);
      std::ranges::replace(snapshot->tables, table, settled);
      removed_.push_back(std::exchange(version.snapshot, std::move(snapshot)));
    }
  }
  return true;
}

ResidentVersions::Tidied ResidentVersions::Tidy() {
  FreeUnread();

  // A later version's deltas wait for the oldest to go, so only it can settle.
  std::vector<std::shared_ptr<const TableShard>> oldest;
  {
    const MutexLock lock(mutex_);
    for (const auto& [name, versions] : models_) {
      const auto& tables = versions.begin()->second.snapshot->tables;
      oldest.insert(oldest.end(), tables.begin(), tables.end());
    }
  }
  Tidied tidied;
  for (const auto& table : oldest) {
    const auto settled = table->Settle();
    tidied.problem.Update(settled.status());
    if (settled.ok()) tidied.replaced |= Replace(table, *settled);
  }

  const MutexLock lock(mutex_);
  tidied.unfinished = !removed_.empty();
  budget_->SetTableBytes(UsedBytes());
  return tidied;
}

}  // namespace rowcall
