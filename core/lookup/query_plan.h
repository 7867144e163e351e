#ifndef ROWCALL_CORE_LOOKUP_QUERY_PLAN_H_
#define ROWCALL_CORE_LOOKUP_QUERY_PLAN_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "core/lookup/bags.h"
#include "core/lookup/checked_query.h"
#include "core/lookup/pace.h"
#include "core/lookup/split.h"
#include "core/partition/partition.h"

namespace rowcall {

// An id that came earlier in the query, so that its row is fetched only once.
struct Repeat {
  uint32_t position;
  uint32_t earlier;  // A lower position that has the same id.
};

// A row that stands in for others: `default_id` or `empty_bag_id`. It may live
// on any shard, so it is fetched beside the query's ids.
struct StandIn {
  std::string_view key;  // What `split` borrows, for a string key.
  Split split;
  std::vector<std::byte> row;  // As gathered, once merging has received it.
  bool unavailable = false;
};

// A Plan's state for one query, from splitting to merging. Positions here count
// ids in bag order, which differs from the query's order only if `bags.order`
// is set. It points into itself, so it must not move after Prepare().
struct QueryPlan {
  CheckedQuery checked;
  Bags bags;
  IdList ids;
  std::span<const float> weights;
  std::vector<Fate> fates;  // Empty while all are found.
  bool settled = false;     // `fates` has what the shards answered.
  std::vector<Repeat> repeats;

  Split split;
  StandIn default_row;
  StandIn empty_bag_row;
  std::unique_ptr<OwnedRanking> ranking;

  // Storage for `ids` and `weights` when the query's own lists had to be parsed
  // or reordered.
  std::vector<int64_t> integers;
  std::vector<std::string_view> strings;
  std::vector<float> ordered_weights;

  std::shared_ptr<std::byte[]> storage;  // The result's, unless it has `out`.

  void SetFate(size_t position, Fate fate) {
    if (fates.empty()) fates.resize(ids.size());
    fates[position] = fate;
  }
  int64_t QueryPosition(size_t position) const {
    return bags.order.empty() ? position : bags.order[position];
  }
  bool IsPadding(size_t position) const;

  // Whether the result is the gathered rows as they are.
  bool IsVerbatim() const;
  // Whether the shards' answers are merged in a buffer and then converted.
  bool NeedsConversion() const;

  // The result's memory, allocated on first use.
  std::byte* Output();
};

// The most memory that Prepare() and merging take, the result included.
// `partial` says whether shards may fail without failing the request.
int64_t MostBytes(const Layout& layout, bool partial, const QueryPlan& plan);

// Fills in `plan` from its `checked`, up to the shards' shares.
absl::Status Prepare(const Layout& layout, bool find_repeats, QueryPlan& plan);

// Reads keys that spell integers.
absl::Status ParseIds(std::span<const std::string_view> keys,
                      std::vector<int64_t>& ids);

// For `on_missing` "error": the error for the first missing id, if any is.
absl::Status CheckNoneMissing(const QueryPlan& plan);

// The error for a `field` such as "default_id" whose row the table lacks.
absl::Status StandInMissing(const TableInfo& table, std::string_view field,
                            const Id& id);

// Builds a query's result once each of its shares has an answer or has failed.
absl::StatusOr<Result> Merge(QueryPlan& plan, Pace& pace);

// The cost of Merge(), as CostOf() counts.
size_t MergeCost(const CheckedQuery& checked);

}  // namespace rowcall

#endif  // ROWCALL_CORE_LOOKUP_QUERY_PLAN_H_
