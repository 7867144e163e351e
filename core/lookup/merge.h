#ifndef ROWCALL_CORE_LOOKUP_MERGE_H_
#define ROWCALL_CORE_LOOKUP_MERGE_H_

#include "absl/status/statusor.h"
#include "core/lookup/query_plan.h"
#include "rowcall/lookup.h"

namespace rowcall {

// Builds a query's result once each of its shares has an answer or has failed.
absl::StatusOr<Result> Merge(QueryPlan& plan);

}  // namespace rowcall

#endif  // ROWCALL_CORE_LOOKUP_MERGE_H_
