#include "server/usage_counter.h"

#include "core/table/snapshot.h"
#include "gtest/gtest.h"
#include "tests/unit/status_matchers.h"
#include "tests/unit/tables.h"

namespace rowcall {
namespace {

TEST(UsageCounter, ForgetsWhatIsTwoEpochsOld) {
  Catalog catalog(Placement{});
  catalog.Publish({.snapshots = {Must(LoadSnapshot(
                       {{"t", CountingTable(10, 2, 1)}}, Placement()))}});
  const Clock::time_point start = Clock::now();
  UsageCounter counter(catalog, start);
  const TableName name = {"default", "t"};
  for (int epoch = 0; epoch < 3; ++epoch) {
    counter.sampler().Add({{name, {{int64_t{epoch}}}}});
    counter.Tick(start + epoch * UsageCounter::kEpoch + IdSampler::kPeriod);
  }
  Usage usage;
  EXPECT_EQ(counter.AddTo(
                usage, start + 2 * UsageCounter::kEpoch + IdSampler::kPeriod),
            UsageCounter::kEpoch);
  using Top = std::vector<std::pair<Id, uint64_t>>;
  EXPECT_EQ(usage.tables[name].hottest.Top(9), (Top{{1, 1}, {2, 1}}));
}

}  // namespace
}  // namespace rowcall
