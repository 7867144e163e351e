#ifndef ROWCALL_CORE_LOOKUP_MERGE_H_
#define ROWCALL_CORE_LOOKUP_MERGE_H_

#include <cstddef>
#include <functional>

#include "absl/status/statusor.h"
#include "core/lookup/query_plan.h"
#include "rowcall/lookup.h"

namespace rowcall {

// Builds a query's result once each of its shares has an answer or has failed.
// Long work asks `go_on` after each turn, and ends with its error.
absl::StatusOr<Result> Merge(QueryPlan& plan,
                             const std::function<absl::Status()>& go_on);

// What that costs, as CostOf() counts.
size_t MergeCost(const CheckedQuery& checked);

}  // namespace rowcall

#endif  // ROWCALL_CORE_LOOKUP_MERGE_H_
