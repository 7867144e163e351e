#include "core/execute/cost.h"

#include <algorithm>

namespace rowcall {

size_t ClipCost(const kernels::Clip& clip, size_t width) {
  if (clip.max_norm == 0) return 0;
  // Any other norm calls pow() for each value.
  return width * (clip.norm_type == 2 ? 2 : 32);
}

size_t IdCost(const TableInfo& table, const ShardQuery& query) {
  constexpr size_t kCacheMiss = 64;
  if (query.operation == Operation::kGather) return kCacheMiss;
  const size_t width = SliceOf(table, query).width();
  return std::max(kCacheMiss, width) + ClipCost(query.clip, width);
}

size_t CostOf(const TableInfo& table, const ShardQuery& query) {
  return AnswerBytes(table, query) + query.ids.size() * IdCost(table, query);
}

}  // namespace rowcall
