#include "client/loadtest/id_summary.h"

#include <algorithm>

#include "client/loadtest/distribution.h"
#include "core/base/text.h"
#include "core/usage/sketch.h"
#include "fmt/format.h"

namespace rowcall::loadtest {
namespace {

std::string DistributionOf(const QuerySpec& spec) {
  if (spec.fixed.top_k) return fmt::format("top {}", spec.fixed.top_k->k);
  if (!spec.replay.empty()) return "replay of " + Quote(spec.replay);
  std::string text = spec.skew.meta ? "Meta's skew" : "uniform";
  if (spec.skew.zipf > 0) text = fmt::format("zipf {}", spec.skew.zipf);
  if (spec.missing > 0) {
    text += fmt::format(" with {:g}% missing", 100 * spec.missing);
  }
  return text;
}

}  // namespace

std::vector<IdSummary> SummarizeIds(const Workload& workload,
                                    const Traffic& traffic, int64_t requests) {
  constexpr int64_t kMostIds = int64_t{1} << 20;
  constexpr size_t kSketchBytes = size_t{1} << 20;
  constexpr size_t kListed = 20;
  std::vector<Query> queries;
  const int64_t counted = std::min(
      requests, kMostIds / std::max<int64_t>(traffic.Fill(0, queries), 1) + 1);
  std::vector<FrequentIds> counts(queries.size());
  std::vector<size_t> totals(queries.size());
  Random random(0);
  for (int64_t i = 0; i < counted; ++i) {
    traffic.Fill(counted == requests ? i : random.Below(requests), queries);
    for (size_t at = 0; at < queries.size(); ++at) {
      const Query& query = queries[at];
      for (const int64_t id : query.ids) counts[at].Add(id, {1});
      for (const auto key : query.keys) counts[at].Add(std::string(key), {1});
      counts[at].Fit(kSketchBytes);
      totals[at] += query.ids.size() + query.keys.size();
    }
  }

  std::vector<IdSummary> summaries;
  for (size_t at = 0; at < queries.size(); ++at) {
    IdSummary& summary = summaries.emplace_back(
        IdSummary{queries[at].table, DistributionOf(workload.queries[at])});
    for (auto& [id, count] : counts[at].Top(kListed)) {
      summary.hottest.emplace_back(
          std::move(id),
          static_cast<double>(count) / static_cast<double>(totals[at]));
    }
  }
  return summaries;
}

}  // namespace rowcall::loadtest
