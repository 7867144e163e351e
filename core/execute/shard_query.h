// The work that a router asks of one shard.

#ifndef ROWCALL_CORE_EXECUTE_SHARD_QUERY_H_
#define ROWCALL_CORE_EXECUTE_SHARD_QUERY_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "core/kernels/kernels.h"
#include "rowcall/description.h"

namespace rowcall {

// shard.proto defines what each operation answers.
enum class Operation : uint8_t {
  kGather,
  kSum,
  kMax,
  kDot,
  kCosine,
  kTopDot,
  kTopCosine
};

// Borrowed ids in a table's own form: `strings` if it has string keys.
struct IdList {
  std::span<const int64_t> integers;
  std::span<const std::string_view> strings;

  size_t size() const { return integers.size() + strings.size(); }
  size_t text_bytes() const {
    size_t bytes = 0;
    for (const std::string_view key : strings) bytes += key.size();
    return bytes;
  }
};

// What a top-k query has beside its vectors and the ids to rank among, of which
// it has none if it ranks the whole table. The lists are borrowed.
struct Ranking {
  uint32_t k = 0;
  IdList excluded;
  // How many of those belong to each vector. If empty, all do to all.
  std::span<const uint32_t> excluded_lengths;
  int shards = 1;  // That share the table's rows. Only for CostOf().
};

// A Ranking, and any of its lists that are not borrowed from elsewhere.
struct OwnedRanking {
  Ranking fields;
  std::vector<int64_t> integers;
  std::vector<std::string_view> strings;
  std::vector<uint32_t> lengths;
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
  std::span<const float> factors;     // Weights, or vectors.
  size_t first_column = 0;
  size_t column_count = 0;
  kernels::Clip clip;
  const Ranking* ranking = nullptr;  // Set if, and only if, it ranks().

  bool ranks() const { return operation >= Operation::kTopDot; }
  bool pools() const {
    return operation == Operation::kSum || operation == Operation::kMax;
  }
};

// The size of a row's last axis; 1 for a row that is a scalar.
size_t LastAxis(const TableInfo& table);

RowSlice SliceOf(const TableInfo& table, const ShardQuery& query);

// The size of the answer to a valid query.
size_t AnswerBytes(const TableInfo& table, const ShardQuery& query);

// For a valid top-k query: k times its vectors.
size_t RankedResults(const TableInfo& table, const ShardQuery& query);
// The most text of string keys that comes with the answer to a valid query.
size_t KeyTextBytes(const TableInfo& table, const ShardQuery& query);

// Says why a table has no best rows, if it has not.
absl::Status CheckRankable(const TableInfo& table);

// Checks queries that came over the network.
absl::Status CheckShardQueries(std::span<const ShardQuery> queries,
                               const ModelInfo& model, const Limits& limits);

}  // namespace rowcall

#endif  // ROWCALL_CORE_EXECUTE_SHARD_QUERY_H_
