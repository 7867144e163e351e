#include "core/lookup/top_k.h"

#include <algorithm>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/execute/ranking.h"
#include "core/kernels/scalar.h"
#include "core/storage/table_info.h"

namespace rowcall {
namespace {

absl::Status CheckUnusedFields(const Query& query) {
  const bool bags = query.combiner != Combiner::kNone || query.lengths ||
                    query.offsets || query.sparse || query.weights;
  const bool stand_ins =
      query.default_id || query.padding_id || query.empty_bag_id;
  for (const auto& [given, field] :
       {std::pair{bags, "bags or weights"},
        {stand_ins, "default_id, padding_id or empty_bag_id"},
        {query.on_missing == OnMissing::kZeros ||
             query.on_missing == OnMissing::kDefault,
         R"(on_missing but "error" and "skip")"},
        {query.shape && query.shape->size() != 1, "ids but a flat list"},
        {query.columns.has_value(), "columns"},
        {query.max_norm.has_value(), "max_norm"},
        {query.dtype.has_value(), "dtype"},
        {query.out.has_value(), "out"}}) {
    if (given) return InvalidArgument("top-k takes no {}", field);
  }
  return absl::OkStatus();
}

absl::Status CheckExcluded(const TopK& top, const TableInfo& table) {
  if (!top.excluded_ids.empty() && !top.excluded_keys.empty()) {
    return InvalidArgument("give excluded ids or keys, not both");
  }
  if (table.key_type == KeyType::kString && !top.excluded_ids.empty()) {
    return InvalidArgument(
        "its keys are strings, but the integer {0} is excluded; pass it as "
        "\"{0}\"",
        top.excluded_ids[0]);
  }
  if (!top.excluded_lengths) return absl::OkStatus();
  if (std::ssize(*top.excluded_lengths) != top.vectors) {
    return InvalidArgument("got {} lists to exclude for {} vectors",
                           top.excluded_lengths->size(), top.vectors);
  }
  const int64_t count =
      std::ssize(top.excluded_ids) + std::ssize(top.excluded_keys);
  int64_t left = count;
  for (const int64_t length : *top.excluded_lengths) {
    left = length < 0 || length > left ? -1 : left - length;
  }
  if (left == 0) return absl::OkStatus();
  return InvalidArgument(
      "the lengths of the lists to exclude must be 0 or more, and add up to "
      "their {} ids",
      count);
}

// Reads one vector's entries from a share's answer, which came from another
// process and so is checked.
template <typename Key>
absl::Status TakeEntries(Share& share, size_t k,
                         std::vector<Ranked<Key>>& rows) {
  const auto read = [&]<typename T>(T& value) {
    share.answer.Read(sizeof value, reinterpret_cast<std::byte*>(&value));
  };
  uint64_t count = 0;
  read(count);
  if (count > k) return Internal("shard {} found over k rows", share.shard);
  for (uint64_t i = 0; i < count; ++i) {
    RankedEntry entry{};
    read(entry);
    if constexpr (std::is_same_v<Key, int64_t>) {
      rows.push_back({entry.score, entry.id});
    } else {
      const auto size = static_cast<size_t>(entry.id);
      if (size > share.key_text.size()) {
        return Internal("shard {} sent too little of its keys", share.shard);
      }
      rows.push_back({entry.score, share.key_text.substr(0, size)});
      share.key_text.remove_prefix(size);
    }
  }
  share.answer.Skip((k - count) * sizeof(RankedEntry));
  return absl::OkStatus();
}

template <typename Key>
absl::Status MergeRanked(QueryPlan& plan, Pace& pace, Result& result) {
  const CheckedQuery& checked = plan.checked;
  const size_t k = plan.ranking->fields.k;
  std::byte* const scores = plan.Output();
  int64_t total = 0;
  size_t text = 0;
  std::vector<Ranked<Key>> rows;
  for (int64_t vector = 0; vector < checked.bags; ++vector) {
    rows.clear();
    for (Share& share : plan.split.shares()) {
      if (share.failed) continue;
      RETURN_IF_ERROR(pace.Spend(k * kRankedCost));
      RETURN_IF_ERROR(TakeEntries(share, k, rows));
      if (rows.size() <= k) continue;
      std::nth_element(rows.begin(), rows.begin() + k, rows.end());
      rows.resize(k);
    }
    std::sort(rows.begin(), rows.end());
    result.lengths.push_back(std::ssize(rows));
    for (const auto& [score, key] : rows) {
      if (checked.dtype == DType::kFloat64) {
        kernels::Write(score, scores, total++);
      } else {
        kernels::Write(static_cast<float>(score), scores, total++);
      }
      if constexpr (std::is_same_v<Key, int64_t>) {
        result.ids.push_back(key);
      } else {
        RETURN_IF_ERROR(CheckKeyText(text += key.size(), checked.bags * k));
        result.keys.emplace_back(key);
      }
    }
  }
  ASSIGN_OR_RETURN(result.values,
                   Tensor::Borrow(checked.dtype, {total},
                                  {scores, total * SizeOf(checked.dtype)},
                                  std::move(plan.storage)));
  return absl::OkStatus();
}

// No more can be found than there are rows.
int64_t UsefulK(const CheckedQuery& checked) {
  const TopK& top = *checked.query->top_k;
  return std::min(
      {top.k, checked.table->rows, top.among ? checked.ids : top.k});
}

}  // namespace

absl::Status CheckTopK(CheckedQuery& checked) {
  const Query& query = *checked.query;
  const TopK& top = *query.top_k;
  const TableInfo& table = *checked.table;
  const RowFormat& format = checked.slice.format;
  RETURN_IF_ERROR(CheckRankable(table));
  RETURN_IF_ERROR(CheckUnusedFields(query));
  RETURN_IF_ERROR(CheckRankingLimits(top.k, top.vectors));
  if (!query.score_against) return InvalidArgument("top-k needs score_against");
  const auto values = std::ssize(*query.score_against);
  if (values != top.vectors * static_cast<int64_t>(format.width)) {
    if (top.vectors == 0 || values % top.vectors != 0) {
      return InvalidArgument("{} values are not {} vectors of width {}", values,
                             top.vectors, format.width);
    }
    return InvalidArgument(
        "got a vector of width {}, but the rows have width {}",
        values / top.vectors, format.width);
  }
  if (checked.ids > 0 && !top.among) {
    return InvalidArgument("to rank only the query's ids, set among");
  }
  RETURN_IF_ERROR(CheckExcluded(top, table));

  checked.work.operation = query.metric == Metric::kCosine
                               ? Operation::kTopCosine
                               : Operation::kTopDot;
  checked.excluded =
      std::ssize(top.excluded_ids) + std::ssize(top.excluded_keys);
  checked.bags = top.vectors;
  checked.dtype = format.accumulator();
  const int64_t k = UsefulK(checked);
  checked.shape = {top.vectors, k};
  checked.result_bytes = checked.peak_bytes =
      top.vectors *
      (k * int64_t{sizeof(RankedEntry)} + int64_t{sizeof(int64_t)});
  return absl::OkStatus();
}

int64_t TopKBytes(const CheckedQuery& checked, const Layout& layout) {
  const int64_t k = UsefulK(checked);
  const int64_t results = checked.bags * k;
  // The result's lists double as they grow.
  const int64_t keys =
      checked.table->key_type == KeyType::kString
          ? 3 * results * sizeof(std::string) + MostKeyText(results)
          : 3 * results * sizeof(int64_t);
  return keys + checked.excluded * sizeof(int64_t) +
         4 * k * sizeof(Ranked<std::string_view>) +
         layout.shards * 3 * sizeof(Share);
}

absl::Status SplitTopK(const Layout& layout, QueryPlan& plan) {
  const CheckedQuery& checked = plan.checked;
  const TopK& top = *checked.query->top_k;
  const TableInfo& table = *checked.table;
  plan.ranking = std::make_unique<OwnedRanking>();
  auto& [fields, integers, strings, lengths] = *plan.ranking;
  fields.excluded = {top.excluded_ids, top.excluded_keys};
  if (table.key_type != KeyType::kString && !top.excluded_keys.empty()) {
    RETURN_IF_ERROR(
        Annotate(ParseIds(top.excluded_keys, integers), "excluded ids"));
    fields.excluded = {.integers = integers};
  }
  if (top.excluded_lengths) {
    lengths.assign(top.excluded_lengths->begin(), top.excluded_lengths->end());
  }
  fields.excluded_lengths = lengths;
  // Even an empty table must say which of the ids it lacks.
  fields.k = std::max<int64_t>(UsefulK(checked), 1);
  fields.shards = IsMirrored(table, layout) ? 1 : layout.shards;
  if (top.vectors == 0) return absl::OkStatus();

  ShardQuery whole = checked.work;
  whole.ids = plan.ids;
  whole.ranking = &fields;
  plan.split = top.among ? Split(whole, {}, plan.fates, table, layout)
                         : Split::ToAll(whole, table, layout);
  for (Share& share : plan.split.shares()) {
    share.query.factors = *checked.query->score_against;
  }
  return absl::OkStatus();
}

absl::Status MergeTopK(QueryPlan& plan, Pace& pace, Result& result) {
  return plan.checked.table->key_type == KeyType::kString
             ? MergeRanked<std::string_view>(plan, pace, result)
             : MergeRanked<int64_t>(plan, pace, result);
}

}  // namespace rowcall
