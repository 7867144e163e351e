#include "core/execute/shard_query.h"

#include <algorithm>
#include <numeric>

#include "core/base/advice.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/execute/ranking.h"
#include "core/storage/table_info.h"

namespace rowcall {
namespace {

absl::Status CheckRuns(const ShardQuery& query, const TableInfo& table) {
  if (!IsFloating(table.dtype)) {
    return InvalidArgument("{} rows can only be gathered", Name(table.dtype));
  }
  const size_t covered =
      std::accumulate(query.lengths.begin(), query.lengths.end(), size_t{0});
  if (covered != query.ids.size() ||
      std::ranges::count(query.lengths, 0U) > 0) {
    return InvalidArgument("{} runs cover {} of {} ids, or one is empty",
                           query.lengths.size(), covered, query.ids.size());
  }
  size_t factors = 0;
  if (!query.pools()) {
    factors = query.lengths.size() * SliceOf(table, query).width();
  } else if (query.operation == Operation::kSum && !query.factors.empty()) {
    factors = covered;
  }
  if (query.factors.size() != factors) {
    return InvalidArgument("got {} factors, not {}", query.factors.size(),
                           factors);
  }
  if (!(query.clip.max_norm >= 0) ||
      (query.clip.max_norm > 0 && !(query.clip.norm_type > 0))) {
    return InvalidArgument("max_norm {} with norm_type {} is not a bound",
                           query.clip.max_norm, query.clip.norm_type);
  }
  return absl::OkStatus();
}

absl::Status CheckForm(const IdList& ids, const TableInfo& table) {
  const bool strings = table.key_type == KeyType::kString;
  if (strings ? ids.integers.empty() : ids.strings.empty())
    return absl::OkStatus();
  return InvalidArgument("its ids are {}", strings ? "strings" : "integers");
}

absl::Status CheckRanking(const ShardQuery& query, const TableInfo& table) {
  RETURN_IF_ERROR(CheckRankable(table));
  const auto& [k, excluded, lengths, shards] = *query.ranking;
  const size_t width = FormatOf(table).width;
  const size_t vectors = query.factors.size() / width;
  if (vectors == 0 || query.factors.size() % width != 0 ||
      !SliceOf(table, query).whole() || query.clip.max_norm != 0 ||
      !query.lengths.empty()) {
    return InvalidArgument(
        "top-k takes whole vectors of width {}, and whole rows", width);
  }
  RETURN_IF_ERROR(CheckRankingLimits(k, static_cast<int64_t>(vectors)));
  if (!lengths.empty() && (lengths.size() != vectors ||
                           std::accumulate(lengths.begin(), lengths.end(),
                                           size_t{0}) != excluded.size())) {
    return InvalidArgument(
        "{} lengths do not split {} excluded ids among {} vectors",
        lengths.size(), excluded.size(), vectors);
  }
  return CheckForm(excluded, table);
}

absl::Status Check(const ShardQuery& query, const TableInfo& table) {
  RETURN_IF_ERROR(CheckForm(query.ids, table));
  const size_t columns = LastAxis(table);
  if (query.first_column > columns ||
      query.column_count > columns - query.first_column) {
    return InvalidArgument("{} columns from {} do not fit in {}",
                           query.column_count, query.first_column, columns);
  }
  if (query.operation == Operation::kGather) return absl::OkStatus();
  return query.ranks() ? CheckRanking(query, table) : CheckRuns(query, table);
}

}  // namespace

size_t LastAxis(const TableInfo& table) {
  return table.row_shape.empty() ? 1 : table.row_shape.back();
}

RowSlice SliceOf(const TableInfo& table, const ShardQuery& query) {
  return {FormatOf(table), LastAxis(table), query.first_column,
          query.column_count};
}

size_t AnswerBytes(const TableInfo& table, const ShardQuery& query) {
  const RowSlice slice = SliceOf(table, query);
  if (query.operation == Operation::kGather) {
    return query.ids.size() * slice.Gathered().format.bytes();
  }
  if (query.ranks()) {
    return query.factors.size() / slice.width() *
           (sizeof(uint64_t) + query.ranking->k * sizeof(RankedEntry));
  }
  const size_t values =
      query.pools() ? query.lengths.size() * slice.width() : query.ids.size();
  return values * SizeOf(slice.format.accumulator());
}

size_t RankedResults(const TableInfo& table, const ShardQuery& query) {
  return query.factors.size() / FormatOf(table).width * query.ranking->k;
}

size_t KeyTextBytes(const TableInfo& table, const ShardQuery& query) {
  return query.ranks() && table.key_type == KeyType::kString
             ? MostKeyText(RankedResults(table, query))
             : 0;
}

absl::Status CheckRankable(const TableInfo& table) {
  if (!IsFloating(table.dtype)) {
    return InvalidArgument("top-k needs floating rows, and these are {}",
                           Name(table.dtype));
  }
  if (FormatOf(table).width > 0) return absl::OkStatus();
  return InvalidArgument("its rows have no values to rank them by");
}

absl::Status CheckShardQueries(std::span<const ShardQuery> queries,
                               const ModelInfo& model, const Limits& limits) {
  int64_t ids = 0;
  int64_t bytes = 0;
  for (const ShardQuery& query : queries) {
    if (query.table >= model.tables.size()) {
      return InvalidArgument("model {} has no table number {}",
                             Quote(model.name), query.table);
    }
    const TableInfo& table = model.tables[query.table];
    absl::Status status = Check(query, table);
    // A lone row may be a stand-in, which comes on top of a request's limits.
    const bool lone_row =
        query.operation == Operation::kGather && query.ids.size() == 1;
    if (status.ok() && !lone_row) {
      ids += static_cast<int64_t>(
          query.ids.size() +
          (query.ranks() ? query.ranking->excluded.size() : 0));
      bytes += static_cast<int64_t>(AnswerBytes(table, query));
      if (ids > limits.max_ids) {
        status = ResourceExhausted(
            "{} ids for one shard are above its limit of {}; send fewer or "
            "raise {}",
            ids, limits.max_ids, Advise(&Wording::max_ids));
      } else if (bytes > limits.max_reply_bytes) {
        status = ResourceExhausted(
            "{} from one shard is above its limit of {}; ask for less or raise "
            "{}",
            FormatBytes(bytes), FormatBytes(limits.max_reply_bytes),
            Advise(&Wording::max_reply_bytes));
      }
    }
    if (!status.ok()) return InTable(status, table.name);
  }
  return absl::OkStatus();
}

}  // namespace rowcall
