#include "core/execute/cost.h"

#include <algorithm>

#include "core/storage/table_info.h"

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
  if (query.ranks()) {
    const RowFormat format = FormatOf(table);
    const bool in_order =
        table.key_type == KeyType::kDense && query.ids.size() == 0;
    const bool portable = format.dtype == DType::kFloat64 || width < 4;
    return (in_order ? 4 : kCacheMiss / 4) + format.bytes() / 16 +
           query.factors.size() / width *
               (portable ? 16 + 2 * width : 1 + width / 32);
  }
  return std::max(kCacheMiss, width) + ClipCost(query.clip, width);
}

size_t CostOf(const TableInfo& table, const ShardQuery& query) {
  const size_t bytes = AnswerBytes(table, query);
  if (!query.ranks()) return bytes + query.ids.size() * IdCost(table, query);
  const size_t rows = query.ids.size() > 0 ? query.ids.size()
                                           : table.rows / query.ranking->shards;
  return bytes + rows * IdCost(table, query) +
         (RankedResults(table, query) + query.ranking->excluded.size()) *
             kRankedCost;
}

}  // namespace rowcall
