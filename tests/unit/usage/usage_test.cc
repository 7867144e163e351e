#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "core/usage/id_sampler.h"
#include "core/usage/sketch.h"
#include "gtest/gtest.h"
#include "net/codec/usage_codec.h"

namespace rowcall {
namespace {

TableName Name(int table = 0) { return {"m", std::to_string(table)}; }

IdSample Consecutive(int64_t count, uint32_t weight, int table = 0) {
  IdSample sample;
  for (int64_t id = 0; id < count; ++id) {
    sample[Name(table)].push_back({id, weight});
  }
  return sample;
}

double WeightOf(const std::vector<SampledId>& ids) {
  double weight = 0;
  for (const SampledId& id : ids) weight += id.weight;
  return weight;
}

TEST(IdSampler, ThinsAFloodAndKeepsItsWeight) {
  IdSampler sampler;
  for (int i = 0; i < 100; ++i) {
    sampler.Add(Consecutive(4000, 1, 0));
    sampler.Add(Consecutive(4, 1000, 1));
  }
  IdSample sample = sampler.Take(Clock::now());
  EXPECT_NEAR(WeightOf(sample[Name(0)]), 400'000, 40'000);
  EXPECT_EQ(WeightOf(sample[Name(1)]), 400'000);

  v1::Sample message;
  codec::Encode(sample, message);
  EXPECT_LE(message.ByteSizeLong(), IdSampler::kMostBytes);
  EXPECT_EQ(WeightOf(codec::Decode(message)[Name(0)]),
            WeightOf(sample[Name(0)]));
}

TEST(IdSampler, TakesEverythingAgainOnceTheLoadHasGone) {
  IdSampler sampler;
  sampler.Add(Consecutive(100'000, UINT32_MAX));
  sampler.Pause();
  sampler.Add(Consecutive(10, 1));
  const Clock::time_point now = Clock::now();
  EXPECT_TRUE(sampler.Take(now).empty());
  sampler.Add(Consecutive(10, 1));
  EXPECT_EQ(sampler.Take(now + IdSampler::kPeriod)[Name()].size(), 10);
}

// Four servers count the draws, and their sketches are sent and added.
TableUsage CountZipf(const std::vector<double>& weights, int draws) {
  std::mt19937_64 random(weights.size());
  std::discrete_distribution<int64_t> rows(weights.begin(), weights.end());
  std::vector<codec::ClusterUsage> servers(4);
  for (int batch = 0; batch < draws / 4000; ++batch) {
    IdSample sample;
    for (int i = 0; i < 4000; ++i) sample[Name()].push_back({rows(random), 50});
    servers[batch % 4].usage.Add(sample);
  }
  codec::ClusterUsage sum;
  for (const codec::ClusterUsage& server : servers) sum.Add(server.Encode());
  return sum.usage.tables[Name()];
}

TEST(Usage, FindsTheHottestIdsAndTheirShare) {
  constexpr int64_t kRows = 50'000;
  for (const double exponent : {0.0, 0.8, 1.2}) {
    SCOPED_TRACE(exponent);
    std::vector<double> weights(kRows);
    for (int64_t i = 0; i < kRows; ++i) weights[i] = std::pow(i + 1, -exponent);
    const TableUsage usage = CountZipf(weights, 600'000);
    for (const int64_t part : {100, 10}) {
      EXPECT_NEAR(usage.ShareOfHottest(1.0 / part, kRows),
                  std::reduce(weights.begin(), weights.begin() + kRows / part) /
                      std::reduce(weights.begin(), weights.end()),
                  0.04);
    }
    if (exponent == 0) continue;
    for (const auto& [id, count] : usage.hottest.Top(20)) {
      EXPECT_LE(std::get<int64_t>(id), 20);
    }
  }
}

TEST(Usage, AThinSampleOfUniformIdsDoesNotLookHot) {
  constexpr int64_t kRows = 1'000'000;
  const TableUsage usage = CountZipf(std::vector(kRows, 1.0), 8000);
  EXPECT_NEAR(usage.ShareOfHottest(0.01, kRows), 0.01, 0.01);
  EXPECT_NEAR(usage.ShareOfHottest(0.1, kRows), 0.1, 0.02);
}

TEST(Usage, TablesShareAFixedSize) {
  codec::ClusterUsage server;
  for (int table = 0; table < 100; ++table) {
    IdSample sample;
    for (int i = 0; i < 500; ++i) {
      sample[Name(table)].push_back({std::string(200, 'k') + std::to_string(i),
                                     static_cast<uint32_t>(i + 1), i % 2 == 0});
    }
    server.usage.Add(sample);
  }
  EXPECT_LT(server.Encode().ByteSizeLong(), 3 << 20);
  EXPECT_EQ(server.usage.tables[Name()].hottest.Top(1)[0].second, 500);
}

}  // namespace
}  // namespace rowcall
