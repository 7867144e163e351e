// Random queries over random layouts, against a plain model of their meaning.

#include "core/lookup/plan.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>

#include "core/base/reason.h"
#include "core/execute/cost.h"
#include "core/execute/execution.h"
#include "gtest/gtest.h"
#include "tests/unit/tables.h"

namespace rowcall {
namespace {

using Row = std::vector<double>;
using Shards = std::vector<std::shared_ptr<const Snapshot>>;

Shards Load(const std::map<std::string, TableData>& tables,
            const Layout& layout) {
  Shards shards;
  shards.reserve(layout.shards);
  for (int shard = 0; shard < layout.shards; ++shard) {
    shards.push_back(Must(LoadSnapshot(tables, {layout, shard})));
  }
  return shards;
}

// Answers as a server does, a little at a time, and cuts the bytes into
// unaligned pieces as a network does.
void AnswerInPieces(const Snapshot& snapshot, size_t work, ShardCall& call) {
  ASSERT_THAT(CheckShardQueries(call.queries, *snapshot.model, {}), IsOk());
  auto bytes = std::make_shared<std::vector<std::byte>>(call.answer_bytes);
  std::byte* out = bytes->data();
  for (const ShardQuery& query : call.queries) {
    std::vector<uint32_t>& missing = call.answer.missing.emplace_back();
    for (Execution execution(query); !execution.done();) {
      const Stretch stretch =
          execution.Next(snapshot.model->tables[query.table], {work, 4 * work});
      ASSERT_THAT(stretch.Run(snapshot, out, missing), IsOk());
      out += stretch.extent().bytes;
    }
  }
  for (size_t at = 0; at < bytes->size(); at += 37) {
    call.answer.Add(
        {bytes->data() + at, std::min<size_t>(37, bytes->size() - at)});
  }
  call.answer.owners.push_back(bytes);
}

// Row `i` has the id `i` in a dense table and the key `i` in a keyed one.
class Scenario {
 public:
  explicit Scenario(unsigned seed) : random_(seed) {
    MakeTable();
    MakeIds();
    MakeQuery();
  }

  void Check() {
    const Layout layout{Between(1, 7),
                        OneIn(2) ? Strategy::kMod : Strategy::kDiv,
                        OneIn(5) ? 1 << 20 : 0};
    const Shards shards = Load({{"t", table_}}, layout);
    const Request request{.queries = {query_}};
    Plan plan = Must(Plan::Create(request, *shards[0]->model,
                                  {.layout = layout, .remote = true}));
    for (ShardCall& call : plan.calls()) {
      if (OneIn(3)) {
        plan.AnswerLocally(call, *shards[call.shard]);
      } else {
        AnswerInPieces(*shards[call.shard], Between(1, 400), call);
      }
    }
    const Result result = Must(plan.Merge()).results.at(0);

    const Row expected = Expected();
    ASSERT_EQ(result.values.size(), expected.size());
    for (size_t i = 0; i < expected.size(); ++i) {
      const double value = query_.dtype ? result.values.values<double>()[i]
                                        : result.values.values<float>()[i];
      ASSERT_NEAR(value, expected[i], 1e-4 * (1 + std::abs(expected[i])))
          << "value " << i;
    }
    std::vector<int64_t> missing;
    for (size_t i = 0; i < ids_.size(); ++i) {
      if (!Has(ids_[i]) && ids_[i] != padding_) missing.push_back(i);
    }
    EXPECT_EQ(result.missing, missing);
  }

 private:
  int Between(int low, int high) {
    return std::uniform_int_distribution(low, high)(random_);
  }
  bool OneIn(int n) { return Between(1, n) == 1; }
  float Value() { return static_cast<float>(Between(-16, 16)) / 8; }
  bool Has(int64_t id) const { return id >= 0 && id < rows_; }
  Id Spell(int64_t id) const {
    return spelled_ ? Id(std::to_string(id)) : Id(id);
  }

  void MakeTable() {
    rows_ = Between(1, 20);
    width_ = Between(1, 12);
    values_.resize(rows_ * width_);
    std::ranges::generate(values_, [&] { return Value(); });
    table_.parts = {MakeTensor(DType::kFloat32, {rows_, width_}, values_)};
    std::vector<int64_t> numbers(rows_);
    std::iota(numbers.begin(), numbers.end(), 0);
    std::vector<std::string> names(rows_);
    std::ranges::transform(numbers, names.begin(),
                           [](int64_t i) { return std::to_string(i); });
    const int kind = Between(0, 2);
    if (kind > 0)
      table_.keys = kind == 1 ? IntegerKeys(numbers) : StringKeys(names);
    spelled_ = kind == 2 || OneIn(4);
  }

  void MakeIds() {
    query_.on_missing = static_cast<OnMissing>(Between(0, 2));
    const int beyond = query_.on_missing == OnMissing::kError ? 0 : 2;
    bags_ = Between(0, 6);
    ids_.resize(bags_ * (OneIn(10) ? 100 : Between(0, 5)));
    for (int64_t& id : ids_) {
      id = Between(-beyond, rows_ - 1 + beyond);
      text_.push_back(std::to_string(id));
    }
    keys_.assign(text_.begin(), text_.end());
    if (spelled_) {
      query_.keys = keys_;
    } else {
      query_.ids = ids_;
    }
  }

  void MakeQuery() {
    query_.table = "t";
    if (query_.on_missing == OnMissing::kDefault) {
      query_.default_id = Spell(default_.emplace(Between(0, rows_ - 1)));
    }
    if (OneIn(3))
      query_.padding_id = Spell(padding_.emplace(Between(-1, rows_ - 1)));
    columns_ = {0, width_};
    if (OneIn(3)) {
      columns_.begin = Between(0, width_);
      columns_.end = Between(columns_.begin, width_);
      query_.columns = columns_;
    }
    if (OneIn(3)) query_.max_norm = 1.5;
    if (OneIn(3)) query_.dtype = DType::kFloat64;

    const int64_t length = bags_ == 0 ? 0 : ids_.size() / bags_;
    for (size_t i = 0; i < ids_.size(); ++i) bag_of_.push_back(i / length);
    if (OneIn(2)) {
      MakeBags(length);
    } else if (OneIn(2)) {
      query_.shape = {bags_, length};
      factors_.resize(bags_ * (columns_.end - columns_.begin));
      std::ranges::generate(factors_, [&] { return Value(); });
      query_.score_against = factors_;
    }
  }

  void MakeBags(int64_t length) {
    query_.combiner = static_cast<Combiner>(Between(1, 4));
    if (query_.on_missing == OnMissing::kZeros && OneIn(2))
      query_.on_missing = OnMissing::kSkip;
    if (OneIn(3))
      query_.empty_bag_id = Spell(empty_bag_.emplace(Between(0, rows_ - 1)));
    if (query_.combiner != Combiner::kMax && OneIn(2)) {
      factors_.resize(ids_.size());
      std::ranges::generate(factors_, [&] { return Value(); });
      query_.weights = factors_;
    }
    const int form = Between(0, 3);
    if (form == 0) {
      query_.shape = {bags_, length};
      return;
    }
    for (int64_t& bag : bag_of_) bag = Between(0, bags_ - 1);
    if (form == 1) {
      for (const int64_t bag : bag_of_)
        bounds_.insert(bounds_.end(), {bag, Between(0, 999)});
      query_.sparse = {bounds_, {bags_, 1000}};
      return;
    }
    std::ranges::sort(bag_of_);
    bounds_.resize(bags_ + 1);
    for (const int64_t bag : bag_of_) ++bounds_[bag + 1];
    if (form == 2) {
      query_.lengths = std::span(bounds_).subspan(1);
    } else {
      std::partial_sum(bounds_.begin(), bounds_.end(), bounds_.begin());
      query_.offsets = bounds_;
    }
  }

  Row RowOf(std::optional<int64_t> id) const {
    if (id && !Has(*id)) id = id == padding_ ? std::nullopt : default_;
    if (!id) return Row(columns_.end - columns_.begin);
    const auto stored = values_.begin() + *id * width_;
    Row row(stored + columns_.begin, stored + columns_.end);
    const double norm =
        std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
    if (query_.max_norm && norm > *query_.max_norm) {
      for (double& value : row) value *= *query_.max_norm / norm;
    }
    return row;
  }

  Row BagOf(int64_t bag) const {
    std::optional<Row> total;
    double weights = 0;
    double squares = 0;
    for (size_t i = 0; i < ids_.size(); ++i) {
      const bool skipped =
          !Has(ids_[i]) && query_.on_missing == OnMissing::kSkip;
      if (bag_of_[i] != bag || ids_[i] == padding_ || skipped) continue;
      const double weight = query_.weights ? factors_[i] : 1;
      weights += weight;
      squares += weight * weight;
      Row row = RowOf(ids_[i]);
      for (size_t j = 0; j < row.size(); ++j) {
        row[j] *= weight;
        if (!total) continue;
        row[j] = query_.combiner == Combiner::kMax
                     ? std::max(row[j], (*total)[j])
                     : row[j] + (*total)[j];
      }
      total = row;
    }
    if (!total) return RowOf(empty_bag_);
    double divisor = query_.combiner == Combiner::kMean ? weights : 1;
    if (query_.combiner == Combiner::kSqrtN) divisor = std::sqrt(squares);
    for (double& value : *total) value = divisor == 0 ? 0 : value / divisor;
    return *total;
  }

  Row Expected() const {
    Row all;
    const bool pools = query_.combiner != Combiner::kNone;
    for (int64_t i = 0; i < (pools ? bags_ : std::ssize(ids_)); ++i) {
      Row row = pools ? BagOf(i) : RowOf(ids_[i]);
      if (query_.score_against) {
        row = {std::inner_product(row.begin(), row.end(),
                                  factors_.begin() + bag_of_[i] * row.size(),
                                  0.0)};
      }
      all.insert(all.end(), row.begin(), row.end());
    }
    return all;
  }

  std::mt19937 random_;
  int rows_ = 0;
  int width_ = 0;
  int bags_ = 0;
  bool spelled_ = false;
  std::vector<float> values_;
  TableData table_;
  std::vector<int64_t> ids_;
  std::vector<std::string> text_;
  std::vector<std::string_view> keys_;
  std::vector<int64_t> bag_of_;
  std::vector<int64_t> bounds_;
  std::vector<float> factors_;
  std::optional<int64_t> default_;
  std::optional<int64_t> padding_;
  std::optional<int64_t> empty_bag_;
  Columns columns_;
  Query query_;
};

TEST(Plan, AgreesWithAPlainModel) {
  for (unsigned seed = 0; seed < 4000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Scenario(seed).Check();
  }
}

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
