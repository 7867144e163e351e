// The work that a router asks of one shard.

#ifndef ROWCALL_CORE_EXECUTE_SHARD_QUERY_H_
#define ROWCALL_CORE_EXECUTE_SHARD_QUERY_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "core/kernels/kernels.h"
#include "rowcall/description.h"

namespace rowcall {

// shard.proto defines what each operation answers.
enum class Operation : uint8_t { kGather, kSum, kMax, kDot, kCosine };

// Borrowed ids in a table's own form: `strings` if it has string keys.
struct IdList {
  std::span<const int64_t> integers;
  std::span<const std::string_view> strings;

  size_t size() const { return integers.size() + strings.size(); }
};

// One shard's share of one query, in the form that the kernels take. Missing
// ids, padding and the division for a mean are left to the router. A run is a
// group of consecutive ids that are pooled together or scored against one
// vector. The lists are borrowed.
struct ShardQuery {
  uint32_t table = 0;  // Its place in ModelInfo::tables.
  Operation operation = Operation::kGather;
  IdList ids;
  std::span<const uint32_t> lengths;  // Runs of ids, unless gathering.
  std::span<const float> factors;     // Weights, or a vector for each run.
  size_t first_column = 0;
  size_t column_count = 0;
  kernels::Clip clip;

  bool pools() const {
    return operation == Operation::kSum || operation == Operation::kMax;
  }
};

// The size of a row's last axis; 1 for a row that is a scalar.
size_t LastAxis(const TableInfo& table);

RowSlice SliceOf(const TableInfo& table, const ShardQuery& query);

// The size of the answer to a valid query.
size_t AnswerBytes(const TableInfo& table, const ShardQuery& query);

// Checks queries that came over the network.
absl::Status CheckShardQueries(std::span<const ShardQuery> queries,
                               const ModelInfo& model, const Limits& limits);

}  // namespace rowcall

#endif  // ROWCALL_CORE_EXECUTE_SHARD_QUERY_H_
