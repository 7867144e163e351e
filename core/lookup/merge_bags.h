#ifndef ROWCALL_CORE_LOOKUP_MERGE_BAGS_H_
#define ROWCALL_CORE_LOOKUP_MERGE_BAGS_H_

#include <cstddef>

#include "core/lookup/query_plan.h"

namespace rowcall {

// Writes a pooling query's bags to `out`, in the table's accumulator type and
// aligned for it. Every id's fate must be settled. Partial results are reduced
// in shard order, so one layout always gives the same bits.
void MergeBags(QueryPlan& plan, std::byte* out);

}  // namespace rowcall

#endif  // ROWCALL_CORE_LOOKUP_MERGE_BAGS_H_
