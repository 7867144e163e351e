#ifndef ROWCALL_CORE_EXECUTE_FETCH_H_
#define ROWCALL_CORE_EXECUTE_FETCH_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "core/base/memory_budget.h"
#include "core/execute/turn.h"
#include "core/storage/disk/block_reads.h"

namespace rowcall {

// If any of the queries reads a table on disk, their turns need a Fetch each.
// Returns the size for those turns: `most`, or less where wide rows would make
// a Fetch large.
std::optional<Extent> FetchExtent(std::span<const ShardQuery> queries,
                                  const Snapshot& snapshot, Extent most);

// Gets the rows that a turn needs from tables on disk, so that the turn then
// runs as it would on memory, and gives the same bits.
//
// Rows in the cache are used where they lie. If any is missing, the Fetch takes
// copies of the rest and waits for the disk, without holding a thread or any
// part of the cache. Destroying it cancels its reads. Not thread-safe.
class Fetch {
 public:
  // Looks in the cache. Run the turn or call ReadMisses() at once.
  explicit Fetch(Turn turn);

  bool has_misses() const { return !misses_.empty(); }
  void ReadMisses(BlockReader& reader, Errand::Terms terms);

  bool waiting() const { return reads_ != nullptr && !reads_->done(); }
  // Once it is not waiting: whether the turn can be run.
  absl::Status status() const { return reads_ ? reads_->status() : refusal_; }
  // It may be run only while this object lives.
  Turn& turn() { return turn_; }

 private:
  struct Miss {
    const DiskRows* table;
    uint64_t slot;
    RowAddress* address;
  };

  void Find(const DiskRows& table, std::span<RowAddress> addresses);
  absl::Status Start(BlockReader& reader, Errand::Terms terms);

  Turn turn_;
  std::optional<RowCache::Reading> reading_;
  std::vector<RowAddress> addresses_;  // Of the steps that read the disk.
  std::vector<Miss> misses_;

  std::optional<Reservation> memory_;
  std::unique_ptr<std::byte[]> copies_;
  std::shared_ptr<BlockReads> reads_;  // Cancelled before `copies_` goes.
  absl::Status refusal_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_EXECUTE_FETCH_H_
