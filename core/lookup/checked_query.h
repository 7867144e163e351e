#ifndef ROWCALL_CORE_LOOKUP_CHECKED_QUERY_H_
#define ROWCALL_CORE_LOOKUP_CHECKED_QUERY_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "core/execute/shard_query.h"
#include "core/kernels/row_format.h"
#include "rowcall/description.h"
#include "rowcall/lookup.h"

namespace rowcall {

// A query that has been validated against its table, with the sizes and types
// that follow from it. The rest of planning reads this and need not check the
// query again. Sizes saturate rather than overflow, so they can be compared
// with limits.
struct CheckedQuery {
  const Query* query = nullptr;
  const TableInfo* table = nullptr;
  ShardQuery work;  // What every shard is asked, without the lists.
  RowSlice slice;

  // In the table's own form: integers, unless it has string keys.
  std::optional<Id> default_id;
  std::optional<Id> padding_id;
  std::optional<Id> empty_bag_id;

  int64_t ids = 0;
  int64_t excluded = 0;
  int64_t bags = 0;  // When scoring or ranking, the vectors; when gathering, 0.

  DType dtype = DType::kFloat32;  // Of the result, as are the next two.
  Dims shape;
  int64_t result_bytes = 0;
  int64_t peak_bytes = 0;  // The result, or the form it has before conversion.

  bool gathers() const { return work.operation == Operation::kGather; }
  bool pools() const { return query->combiner != Combiner::kNone; }
};

// Allocates nothing that grows with the query. Errors name the table. The
// result borrows both arguments.
absl::StatusOr<CheckedQuery> CheckQuery(const Query& query,
                                        const ModelInfo& model);

}  // namespace rowcall

#endif  // ROWCALL_CORE_LOOKUP_CHECKED_QUERY_H_
