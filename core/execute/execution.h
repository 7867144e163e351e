#ifndef ROWCALL_CORE_EXECUTE_EXECUTION_H_
#define ROWCALL_CORE_EXECUTE_EXECUTION_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "core/execute/shard_query.h"
#include "core/table/snapshot.h"
#include "rowcall/description.h"

namespace rowcall {

// Runs one valid ShardQuery in steps, called stretches, so that a large query
// can be paused or abandoned. Until done(), call Next() to choose a stretch and
// learn the size of its answer, then Run() to compute it. The stretches'
// answers, end to end, are the query's answer. Its bits do not depend on the
// sizes that Next() is asked for. Not thread-safe.
class Execution {
 public:
  struct Stretch {
    size_t bytes;  // Of its answer.
    size_t cost;   // As CostOf().
  };

  // Borrows the query's lists.
  explicit Execution(const ShardQuery& query) : rest_(query) {}

  bool done() const { return rest_.ids.size() == 0; }

  // Chooses the next stretch: about `most` in size and cost, but at least one
  // row or run. A run that costs more than kTurnCost is cut into pieces, and
  // each piece is a stretch.
  Stretch Next(const TableInfo& table, Stretch most);

  // Writes that stretch's answer to `out`, and appends to `missing` the query's
  // positions of the keys that the table lacks. Fails if it names a dense row
  // of another shard. Call it once after each Next().
  absl::Status Run(const Snapshot& snapshot, std::byte* out,
                   std::vector<uint32_t>& missing);

 private:
  void Take(size_t ids, size_t runs, size_t width);
  void RunPiece(const TableInfo& table, std::span<const RowAddress> addresses,
                std::byte* out);

  ShardQuery rest_;
  ShardQuery stretch_;
  size_t position_ = 0;  // Of the stretch's first id.

  // While a run is taken in pieces.
  bool is_piece_ = false;
  size_t left_in_run_ = 0;
  std::vector<std::byte> pooled_;  // The pieces so far.
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_EXECUTE_EXECUTION_H_
