#ifndef ROWCALL_CORE_STORAGE_DISK_BLOCK_READS_H_
#define ROWCALL_CORE_STORAGE_DISK_BLOCK_READS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "core/base/clock.h"
#include "core/base/memory_budget.h"
#include "core/base/mutex.h"
#include "core/storage/disk/disk_rows.h"

namespace rowcall {

// The reads that one Fetch waits for. The Fetch and a BlockReader share it, so
// that a lookup can end at any moment while the device still has its reads.
// Thread-safe.
class BlockReads {
 public:
  struct Miss {
    const DiskRows* table;
    uint64_t slot;
    std::byte* out;
  };

  // One block, and the misses in it.
  struct Read {
    const DiskRows& table() const { return *misses[0].table; }

    std::span<const Miss> misses;
    uint64_t block = 0;
    uint32_t checksum = 0;
  };

  struct Terms {
    // Keeps the tables, and keeps deltas from changing these rows. It is let go
    // with the last read.
    std::shared_ptr<const void> version;
    Clock::time_point deadline;
    // Called once, on any thread, when done() turns true. It must be quick.
    std::function<void()> wake;
  };

  // `misses` are distinct, and in order of table and slot.
  BlockReads(std::vector<Miss> misses, Terms terms);

  bool done() const { return done_; }
  absl::Status status() const;
  // Afterwards nothing is written to a miss's `out`, and `wake` is not called.
  void Cancel();

  // The rest is for the reader.
  Clock::time_point deadline() const { return deadline_; }
  // There is none if all have been taken, or are no longer wanted.
  std::optional<Read> Take(Clock::time_point now);
  // Delivers and caches the rows of what was read; `result` is as for
  // DiskRows::Check(), whose verdict it returns. After ABORTED, read the block
  // and call this again.
  absl::Status Finish(Read& read, const Sector* content, int64_t result);

 private:
  void End(absl::Status status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Clock::time_point deadline_;
  std::atomic<bool> done_ = false;

  mutable Mutex mutex_;
  std::vector<Miss> misses_ ABSL_GUARDED_BY(mutex_);
  size_t taken_ ABSL_GUARDED_BY(mutex_) = 0;  // Of the misses.
  int unfinished_ ABSL_GUARDED_BY(mutex_) = 0;
  Terms terms_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

// Carries out BlockReads, on threads of its own. Only a server has one.
class BlockReader {
 public:
  virtual ~BlockReader() = default;

  // Returns at once. It refuses reads that would only expire in its queue.
  virtual absl::Status Start(std::shared_ptr<BlockReads> reads) = 0;
  // For the rows that lookups hold while they wait.
  virtual MemoryAccount& memory() = 0;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_STORAGE_DISK_BLOCK_READS_H_
