#ifndef ROWCALL_CORE_EXECUTE_EXECUTION_H_
#define ROWCALL_CORE_EXECUTE_EXECUTION_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "core/base/assert.h"
#include "core/execute/ranking.h"
#include "core/execute/shard_query.h"
#include "core/table/snapshot.h"
#include "rowcall/description.h"

namespace rowcall {

// An amount of work.
struct Extent {
  size_t bytes = 0;  // Of its answer.
  size_t cost = 0;   // As CostOf().

  bool Reaches(Extent most) const {
    return bytes >= most.bytes || cost >= most.cost;
  }
  void operator+=(Extent more) {
    bytes += more.bytes;
    cost += more.cost;
  }
};

// Consecutive ids of one query, or bytes of what a Scan has found. Stretches
// may run in any order and on any threads, except that the pieces of one run
// must run one after another.
class Stretch {
 public:
  uint32_t table() const { return query_.table; }
  size_t size() const { return query_.ids.size(); }
  Extent extent() const { return extent_; }
  bool is_piece() const { return pooled_ != nullptr; }

  // As TableShard::Resolve(), for its size() ids.
  void Resolve(const Snapshot& snapshot, RowAddress* out) const;

  // Writes the answer to `out`, and appends to `missing` the query's positions
  // of the keys that the table lacks. Fails if it names a dense row of another
  // shard. A table on disk needs its rows `fetched`. Call it once.
  absl::Status Run(const Snapshot& snapshot,
                   std::span<const RowAddress> fetched, std::byte* out,
                   std::vector<uint32_t>& missing) const;

 private:
  friend class Execution;

  void RunPiece(const TableInfo& table, std::span<const RowAddress> addresses,
                std::byte* out) const;

  ShardQuery query_;     // Its lengths are of the runs that it completes.
  size_t position_ = 0;  // Of its first id or byte.
  const Found* found_ = nullptr;
  Extent extent_;
  std::shared_ptr<std::vector<std::byte>> pooled_;  // The run's pieces so far.
};

// Cuts one valid ShardQuery into stretches, so that a large query can be
// paused, abandoned or shared among cores. The stretches' answers, end to end,
// are the query's answer. Its bits do not depend on the sizes that Next() is
// asked for. Not thread-safe.
class Execution {
 public:
  // Borrows the query's lists, as the stretches do. A top-k query needs what
  // its Scan `found`.
  explicit Execution(const ShardQuery& query, const Found* found = nullptr)
      : rest_(query), found_(found) {
    ROWCALL_ASSERT(query.ranks() == (found != nullptr));
  }

  bool done() const {
    return found_ ? position_ == found_->bytes.size() : rest_.ids.size() == 0;
  }
  uint32_t table() const { return rest_.table; }

  // The next stretch: about `most` in size and cost, but at least one row or
  // run. A run that costs more than kTurnCost is cut into pieces, and each
  // piece is a stretch.
  Stretch Next(const TableInfo& table, Extent most);

 private:
  Stretch Take(const TableInfo& table, size_t ids, size_t runs);

  ShardQuery rest_;
  const Found* found_;
  size_t position_ = 0;  // Of its first id or byte.

  // While a run is taken in pieces.
  size_t left_in_run_ = 0;
  std::shared_ptr<std::vector<std::byte>> pooled_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_EXECUTE_EXECUTION_H_
