#ifndef ROWCALL_CORE_STORAGE_DISK_BLOCK_READS_H_
#define ROWCALL_CORE_STORAGE_DISK_BLOCK_READS_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "core/base/clock.h"
#include "core/base/errand.h"
#include "core/base/memory_budget.h"
#include "core/storage/disk/disk_rows.h"

namespace rowcall {

// The reads that one Fetch waits for. Once it is done, nothing more is written
// to a miss's `out`.
class BlockReads final : public Errand {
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

  // `misses` are distinct, and in order of table and slot.
  explicit BlockReads(std::vector<Miss> misses);

  // There is none if all have been taken, or are no longer wanted.
  std::optional<Read> Take(Clock::time_point now);
  // Delivers and caches the rows of what was read; `result` is as for
  // DiskRows::Check(), whose verdict it returns. After ABORTED, read the block
  // and call this again.
  absl::Status Finish(Read& read, const Sector* content, int64_t result);

 private:
  void Tidy() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) override {
    misses_ = std::vector<Miss>();
  }

  std::vector<Miss> misses_ ABSL_GUARDED_BY(mutex_);
  size_t taken_ ABSL_GUARDED_BY(mutex_) = 0;  // Of the misses.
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
