#ifndef ROWCALL_CORE_LOOKUP_EXECUTION_H_
#define ROWCALL_CORE_LOOKUP_EXECUTION_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "core/lookup/shard_query.h"
#include "core/table/snapshot.h"
#include "rowcall/description.h"

namespace rowcall {

// Answers a valid query a stretch at a time, so that its user can pause or give
// up in between. The stretches' answers, end to end, are the query's.
class Execution {
 public:
  struct Stretch {
    size_t bytes;  // Of its answer.
    size_t work;   // As WorkOf().
  };

  // Borrows the query's lists.
  explicit Execution(const ShardQuery& query) : rest_(query) {}

  bool done() const { return rest_.ids.size() == 0; }

  // Moves on to a stretch of about `work`, but at least one row or run.
  Stretch Next(const TableInfo& table, size_t work);

  // Writes that stretch's answer to `out`, and appends to `missing` the query's
  // positions of the keys that the table lacks. Fails if it names a dense row
  // of another shard.
  absl::Status Run(const Snapshot& snapshot, std::byte* out,
                   std::vector<uint32_t>& missing) const;

 private:
  ShardQuery rest_;
  ShardQuery stretch_;
  size_t position_ = 0;  // Of the stretch's first id.
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_LOOKUP_EXECUTION_H_
