// Which calls a plan makes, and how it deals with long work and failed shards.

#include "core/lookup/plan.h"

#include <algorithm>
#include <numeric>
#include <stop_token>

#include "core/base/reason.h"
#include "core/execute/cost.h"
#include "gtest/gtest.h"
#include "tests/unit/lookup/shards.h"
#include "tests/unit/tables.h"

namespace rowcall {
namespace {

class FourShards : public testing::Test {
 protected:
  Plan Make(Plan::Options options = {}) {
    options.layout = layout_;
    return Must(Plan::Create(request_, *shards_[0]->model, options));
  }

  static std::vector<int> ShardsOf(Plan plan) {
    std::vector<int> shards;
    for (const ShardCall& call : plan.calls()) shards.push_back(call.shard);
    return shards;
  }

  absl::StatusOr<Reply> RunWithout(int shard, const absl::Status& error) {
    Plan plan = Make();
    for (ShardCall& call : plan.calls()) {
      if (call.shard == shard) {
        call.status = error;
      } else {
        plan.AnswerLocally(call, *shards_[call.shard]);
      }
    }
    return plan.Merge();
  }

  const Layout layout_{4, Strategy::kMod, 100};
  const Shards shards_ = Load({{"big", CountingTable(1000, 1)},
                               {"wide", CountingTable(1000, 16)},
                               {"small", CountingTable(8, 1)}},
                              layout_);
  const std::vector<int64_t> odd_ = {1, 3, 5};
  Request request_;
};

TEST_F(FourShards, SendsOneMessageToEachShardThatIsNeeded) {
  request_.queries = {{.table = "big", .ids = odd_},
                      {.table = "wide", .ids = odd_}};
  EXPECT_EQ(ShardsOf(Make()), (std::vector{1, 3}));
}

TEST_F(FourShards, MirroredTablesNeverWidenTheFanOut) {
  request_.queries = {{.table = "small", .ids = odd_}};
  EXPECT_EQ(ShardsOf(Make({.preferred_shard = 2})), std::vector{2});
  request_.queries.push_back({.table = "big", .ids = odd_});
  EXPECT_EQ(ShardsOf(Make({.preferred_shard = 2})), (std::vector{1, 3}));
}

TEST_F(FourShards, MirroredTablesAvoidAShardThatIsDown) {
  request_.queries = {{.table = "small", .ids = odd_},
                      {.table = "big", .ids = odd_}};
  const std::vector down = {1};
  Plan plan = Make({.down = down});
  EXPECT_EQ(plan.calls()[0].queries.size(), 1);
  EXPECT_EQ(plan.calls()[1].queries.size(), 2);
}

TEST_F(FourShards, AShardPoolsOnlyTheBagsThatItHasIdsOf) {
  const std::vector<int64_t> lengths = {1, 0, 2};
  request_.queries = {{.table = "wide",
                       .ids = odd_,
                       .combiner = Combiner::kSum,
                       .lengths = lengths}};
  Plan plan = Make();
  EXPECT_EQ(plan.calls()[0].answer_bytes, 2 * 16 * sizeof(float));
  EXPECT_EQ(plan.calls()[1].answer_bytes, 1 * 16 * sizeof(float));
}

TEST_F(FourShards, ALongBagIsCutSoThatAShardCanPause) {
  const std::vector<int64_t> ids(10'000, 2);
  const std::vector<float> vector = {3};
  request_.queries = {
      {.table = "small", .ids = ids, .combiner = Combiner::kSum},
      {.table = "big", .ids = ids, .score_against = vector}};
  Plan plan = Make();
  for (const ShardQuery& query : plan.calls()[0].queries) {
    EXPECT_TRUE(
        std::ranges::equal(query.lengths, std::vector{4096U, 4096U, 1808U}));
  }
  plan.AnswerLocally(plan.calls()[0], *shards_[2]);
  const Reply reply = Must(plan.Merge());
  EXPECT_EQ(Floats(reply.results[0].values), std::vector<float>{20'000});
  EXPECT_EQ(Floats(reply.results[1].values), std::vector<float>(10'000, 6));
}

// Rows of 4,096 equal values, whose 3-norm is 16 times the value.
TEST(CostlyRuns, AreAnsweredInPiecesThatAddUp) {
  constexpr int64_t kWidth = 4096;
  auto values = std::make_shared<std::vector<float>>(2 * kWidth, 0.03125F);
  std::fill_n(values->begin(), kWidth, 5.0F);
  const TableData table{.parts = {Must(Tensor::Borrow(
                            DType::kFloat32, {2, kWidth},
                            std::as_bytes(std::span(*values)), values))}};
  const Shards shards = Load({{"t", table}}, {});
  std::vector<int64_t> ids(203, 1);
  ids[150] = 0;  // Clipped to 1/16.
  const std::vector<int64_t> lengths = {2, 200, 1};
  const std::vector<float> weights(ids.size(), 2), vector(kWidth, 1);
  const Query bags{.table = "t",
                   .ids = ids,
                   .lengths = lengths,
                   .max_norm = 1,
                   .norm_type = 3};
  Request request{.queries = {bags, bags, bags}};
  request.queries[0].combiner = Combiner::kSum;
  request.queries[0].weights = weights;
  request.queries[1].combiner = Combiner::kMax;
  request.queries[2].lengths.reset();
  request.queries[2].score_against = vector;

  Plan plan = Must(Plan::Create(request, *shards[0]->model, {}));
  int turns = 1;
  while (!plan.AnswerForATurn(plan.calls()[0], *shards[0],
                              Clock::time_point::max())) {
    ++turns;
  }
  EXPECT_GE(turns, plan.calls()[0].cost / kTurnCost / 2);
  const Reply reply = Must(plan.Merge());
  const auto last_column = [&](int query, int bag) {
    return Floats(reply.results[query].values)[(bag + 1) * kWidth - 1];
  };
  EXPECT_FLOAT_EQ(last_column(0, 0), 4 / 32.0);
  EXPECT_FLOAT_EQ(last_column(0, 1), 402 / 32.0);
  EXPECT_FLOAT_EQ(last_column(0, 2), 2 / 32.0);
  EXPECT_FLOAT_EQ(last_column(1, 1), 1 / 16.0);
  EXPECT_FLOAT_EQ(last_column(1, 2), 1 / 32.0);
  std::vector<float> scores(ids.size(), 128);
  scores[150] = 256;
  EXPECT_THAT(Floats(reply.results[2].values),
              testing::Pointwise(testing::FloatEq(), scores));
}

TEST(SpareCores, ChangeNoBitOfAReply) {
  std::vector<int64_t> keys(500);
  std::iota(keys.begin(), keys.end(), 0);
  TableData table = CountingTable(500, 64, 0.1F);
  table.keys = IntegerKeys(keys);
  const Shards shards = Load({{"t", table}}, {});
  std::vector<int64_t> ids(40'000);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = i * 7 % 503;
  const std::vector<int64_t> lengths(500, 80);
  const Query rows{.table = "t", .ids = ids, .on_missing = OnMissing::kZeros};
  Request request{.queries = {rows, rows}};
  request.queries[1].combiner = Combiner::kMean;
  request.queries[1].lengths = lengths;
  const auto answer = [&](SpareCores* cores) {
    Plan plan = Must(Plan::Create(request, *shards[0]->model, {}));
    plan.AnswerLocally(plan.calls()[0], *shards[0], Clock::time_point::max(),
                       cores);
    return Must(plan.Merge()).results;
  };

  SpareCores cores(4);
  const std::vector<Result> alone = answer(nullptr);
  const std::vector<Result> shared = answer(&cores);
  for (const size_t i : {0, 1}) {
    EXPECT_TRUE(
        std::ranges::equal(shared[i].values.bytes(), alone[i].values.bytes()));
    EXPECT_EQ(shared[i].missing, alone[i].missing);
    EXPECT_EQ(shared[i].missing.size(),
              std::ranges::count_if(ids, [](int64_t id) { return id >= 500; }));
  }
}

TEST_F(FourShards, LocalWorkStopsAtTheDeadline) {
  request_.queries = {{.table = "small", .ids = odd_}};
  Plan plan = Make();
  plan.AnswerLocally(plan.calls()[0], *shards_[0], Clock::now());
  EXPECT_THAT(plan.Merge(),
              Fails(absl::StatusCode::kDeadlineExceeded, "shard 0"));
}

TEST(Merge, StopsCopyingOnceTheLookupIsCancelled) {
  constexpr int64_t kWidth = 1024;
  constexpr size_t kIds = 2 * kTurnCost / (kWidth * sizeof(float));
  const std::vector<int64_t> ones(kIds, 1);
  std::vector<int64_t> ids(kIds);
  for (size_t i = 0; i < kIds; ++i) ids[i] = i % 2;
  for (const int count : {1, 2}) {
    const Layout layout{count, Strategy::kMod, 0};
    const Shards shards = Load({{"t", CountingTable(2, kWidth, 1)}}, layout);
    for (const Query& query :
         {Query{.table = "t", .ids = ids}, Query{.table = "t",
                                                 .ids = ids,
                                                 .combiner = Combiner::kSum,
                                                 .lengths = ones}}) {
      std::stop_source source;
      const Request request{.queries = {query}, .stop = source.get_token()};
      Plan plan = Must(Plan::Create(request, *shards[0]->model,
                                    {.layout = layout, .remote = true}));
      for (ShardCall& call : plan.calls())
        plan.AnswerLocally(call, *shards[call.shard]);
      source.request_stop();
      EXPECT_THAT(plan.Merge(),
                  Fails(absl::StatusCode::kCancelled, "cancelled"));
    }
  }
}

TEST_F(FourShards, RepeatedIdsAreFetchedOnce) {
  std::vector<int64_t> ids(3000);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = i % 10 * 4;
  request_.queries = {{.table = "wide", .ids = ids}};
  EXPECT_EQ(Make({.remote = true}).calls()[0].ids, 10);
}

TEST_F(FourShards, AFailedShardIsAnErrorUnlessPartialResultsAreAllowed) {
  request_.queries = {
      {.table = "big", .ids = odd_},
      {.table = "big", .ids = odd_, .combiner = Combiner::kMean}};
  const absl::Status down = absl::UnavailableError("down");
  EXPECT_EQ(RunWithout(1, down).status(), down);

  request_.allow_partial = true;
  const Reply reply = Must(RunWithout(1, down));
  EXPECT_EQ(reply.failed_shards, std::vector{1});
  EXPECT_EQ(Floats(reply.results[0].values), (std::vector<float>{0, 3, 0}));
  EXPECT_EQ(reply.results[0].unavailable, (std::vector<int64_t>{0, 2}));
  EXPECT_TRUE(reply.results[0].missing.empty());
  EXPECT_EQ(Floats(reply.results[1].values), std::vector<float>{3});
  EXPECT_FALSE(
      RunWithout(1, absl::InvalidArgumentError("the request's fault")).ok());
  EXPECT_FALSE(RunWithout(1, TooManyIds(3, "ids", 2)).ok());
  EXPECT_TRUE(RunWithout(1, Annotate(Overloaded("9 calls"), "shard 1")).ok());
  EXPECT_FALSE(
      RunWithout(1, ResourceExhausted("table \"overloaded: \" is too wide"))
          .ok());
}

TEST_F(FourShards, AnAnswerOfTheWrongSizeIsRefused) {
  request_.queries = {{.table = "big", .ids = odd_}};
  EXPECT_THAT(Make().Merge(), Fails(absl::StatusCode::kInternal,
                                    "shard 1 answered with 0 bytes"));
}

}  // namespace
}  // namespace rowcall
