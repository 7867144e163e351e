// The steps of a plan that differ for a top-k query.

#ifndef ROWCALL_CORE_LOOKUP_TOP_K_H_
#define ROWCALL_CORE_LOOKUP_TOP_K_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "core/lookup/query_plan.h"

namespace rowcall {

// Sets the operation, the bags and the result's type and size.
absl::Status CheckTopK(CheckedQuery& checked);
// The memory that the next two take beyond the result and the split.
int64_t TopKBytes(const CheckedQuery& checked, const Layout& layout);
// Makes the shares, once the ids to rank among have their fates.
absl::Status SplitTopK(const Layout& layout, QueryPlan& plan);
// Puts the best of the shares' answers in `result`.
absl::Status MergeTopK(QueryPlan& plan, Pace& pace, Result& result);

}  // namespace rowcall

#endif  // ROWCALL_CORE_LOOKUP_TOP_K_H_
