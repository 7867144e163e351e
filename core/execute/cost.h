// The one estimate of how long work takes. It decides which work moves off an
// event loop, where a shard pauses, how much a router sends ahead and when it
// hedges. Its unit is the time to send one byte of an answer, which is about a
// nanosecond.

#ifndef ROWCALL_CORE_EXECUTE_COST_H_
#define ROWCALL_CORE_EXECUTE_COST_H_

#include <cstddef>

#include "core/execute/shard_query.h"
#include "core/kernels/kernels.h"
#include "rowcall/description.h"

namespace rowcall {

// A turn is the most work that a thread does before it checks the deadline or
// serves other lookups.
inline constexpr size_t kTurnCost = size_t{4} << 20;

// The cost of one result of top-k, on a shard and again on the router.
inline constexpr size_t kRankedCost = 64;

// The cost of clipping one row of `width` values.
size_t ClipCost(const kernels::Clip& clip, size_t width);

// The cost of one id of a valid query, or of one row that it ranks, apart from
// sending the answer.
size_t IdCost(const TableInfo& table, const ShardQuery& query);

// The cost of a whole valid query.
size_t CostOf(const TableInfo& table, const ShardQuery& query);

}  // namespace rowcall

#endif  // ROWCALL_CORE_EXECUTE_COST_H_
