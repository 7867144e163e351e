#include <array>
#include <cmath>
#include <limits>

#include "core/engine/local_engine.h"
#include "gtest/gtest.h"
#include "tests/unit/tables.h"

namespace rowcall {
namespace {

using enum absl::StatusCode;
using Ids = std::vector<int64_t>;
using testing::ElementsAre;

class EngineTest : public testing::Test {
 protected:
  EngineTest() {
    TableData users = CountingTable(2, 2);
    users.keys = IntegerKeys({-1, 7});
    TableData words = CountingTable(2, 2);
    words.keys = StringKeys({"cat", "\xff"});
    const Tensor counts =
        MakeTensor<int64_t>(DType::kInt64, {3, 2, 1}, {2, 1, 3, 4, 6, 7});
    engine_ = MakeEngine({Must(LoadSnapshot({{"items", CountingTable(3, 2)},
                                             {"users", users},
                                             {"words", words},
                                             {"counts", {{counts}}}},
                                            {}))},
                         {.max_ids = 1000, .max_reply_bytes = 1 << 20});
  }

  absl::StatusOr<Tensor> Run(Query query) {
    auto reply = engine_->Lookup({.queries = {std::move(query)}});
    if (!reply.ok()) return reply.status();
    return reply->results.at(0).values;
  }

  const Ids ids_ = {2, 0};
  std::unique_ptr<Engine> engine_;
};

TEST_F(EngineTest, TheResultHasTheShapeOfTheIdsThenOfARow) {
  const Tensor values = Must(Run(
      {.table = "counts", .ids = Ids{0, 1, 1, 0, 0, 0}, .shape = Dims{3, 2}}));
  EXPECT_THAT(values.shape(), ElementsAre(3, 2, 2, 1));
  EXPECT_TRUE(std::ranges::equal(values.values<int64_t>(),
                                 Ids{2, 1, 3, 4, 3, 4, 2, 1, 2, 1, 2, 1}));
  EXPECT_THAT(
      Must(Run({.table = "items", .ids = Ids{1}, .shape = Dims{}})).shape(),
      ElementsAre(2));
  EXPECT_THAT(Must(Run({.table = "items", .shape = Dims{2, 0}})).shape(),
              ElementsAre(2, 0, 2));
}

TEST_F(EngineTest, WritesIntoTheCallersBuffer) {
  std::array<float, 5> out = {9, 9, 9, 9, 9};
  const auto bytes = std::as_writable_bytes(std::span(out));
  EXPECT_EQ(Must(Run({.table = "items", .ids = ids_, .out = bytes})).data(),
            bytes.data());
  EXPECT_THAT(out, ElementsAre(4, 5, 0, 1, 9));
  EXPECT_THAT(Run({.table = "items", .ids = ids_, .out = bytes.first(15)}),
              Fails(kInvalidArgument, "out has 15 bytes"));
  EXPECT_THAT(Run({.table = "items", .ids = ids_, .out = bytes.subspan(1)}),
              Fails(kInvalidArgument, "not aligned"));
}

TEST_F(EngineTest, SignedAndUnsignedSpellingsAreOneKey) {
  const std::array<std::string_view, 2> keys = {"18446744073709551615", "-1"};
  EXPECT_THAT(Floats(Must(Run({.table = "users", .keys = keys}))),
              ElementsAre(0, 1, 0, 1));
}

TEST_F(EngineTest, ScoresByCosine) {
  const std::vector<float> vector = {0, 2};
  EXPECT_THAT(
      Floats(Must(Run({.table = "items",
                       .ids = ids_,
                       .score_against = vector,
                       .metric = Metric::kCosine}))),
      ElementsAre(testing::FloatEq(5 / std::sqrt(41.0F)), testing::FloatEq(1)));
}

TEST_F(EngineTest, NamesWhatIsMissing) {
  EXPECT_THAT(Run({.table = "items", .ids = Ids{0, 1, 999}}),
              Fails(kOutOfRange,
                    R"(table "items": id 999 at position 2 is not in [0, 3))"));
  EXPECT_THAT(Run({.table = "items", .ids = Ids{-1}}),
              Fails(kOutOfRange, "id -1 at position 0"));
  EXPECT_THAT(Run({.table = "users", .ids = Ids{7, 8}}),
              Fails(kNotFound, R"(table "users": key 8 at position 1)"));
  EXPECT_THAT(
      Run({.table = "words", .keys = std::array<std::string_view, 1>{"\xfe"}}),
      Fails(kNotFound, R"(key "\xfe" at position 0)"));
  EXPECT_THAT(Run({.table = "users",
                   .on_missing = OnMissing::kDefault,
                   .default_id = 3}),
              Fails(kNotFound, "default_id 3 is not in the table"));
  EXPECT_THAT(Run({.table = "nothing"}),
              Fails(kNotFound, R"(which has "counts", "items")"));
}

TEST_F(EngineTest, RefusesFieldsThatDoNotFit) {
  const auto refuses = [&](Query query, const char* text) {
    if (query.table.empty()) query.table = "items";
    if (query.keys.empty()) query.ids = ids_;
    EXPECT_THAT(Run(query), Fails(kInvalidArgument, text));
    EXPECT_THAT(Run(query),
                Fails(kInvalidArgument, "table \"" + query.table + '"'));
  };
  constexpr Combiner kSum = Combiner::kSum;
  const std::vector<float> three = {1, 2, 3};
  refuses({.shape = Dims{3}}, "shape [3] does not fit 2 ids");
  refuses({.shape = Dims{-1, -2}}, "does not fit");
  refuses({.keys = std::array<std::string_view, 1>{"1.0"}},
          "is not a 64-bit integer");
  refuses({.table = "words"}, "its keys are strings");
  refuses({.table = "counts", .combiner = kSum},
          "a combiner needs floating rows");
  refuses({.combiner = kSum, .offsets = Ids{0, 2, 1, 2}},
          "offsets fall from 2 to 1");
  refuses({.combiner = kSum, .offsets = Ids{0, 3}},
          "offsets end at 3, but there are 2 ids");
  refuses({.combiner = kSum, .lengths = Ids{3, -1}}, "lengths[1] is -1");
  refuses({.combiner = kSum, .lengths = Ids{2}, .offsets = Ids{0, 2}},
          "only one of");
  refuses({.combiner = kSum, .sparse = SparseBags{Ids{0, 0, 2, 0}, {2, 1}}},
          "outside dense_shape");
  refuses({.combiner = kSum, .weights = three}, "got 3 weights for 2 ids");
  refuses({.combiner = Combiner::kMax, .weights = three}, "takes no weights");
  refuses({.lengths = Ids{2}}, "lengths needs a combiner");
  refuses({.columns = Columns{1, 3}}, "columns [1, 3)");
  refuses({.max_norm = std::numeric_limits<double>::quiet_NaN()},
          "max_norm is nan");
  refuses({.on_missing = OnMissing::kDefault}, "default_id");
  refuses({.score_against = three}, "1 vector(s) of width 2");
  refuses({.dtype = DType::kInt32}, "dtype int32");
}

TEST_F(EngineTest, ChecksLimitsBeforeAllocating) {
  EXPECT_THAT(Run({.table = "items", .ids = Ids(1001)}),
              Fails(kResourceExhausted, "1001 ids, above the limit of 1000"));
  for (const int64_t bags :
       {int64_t{1'000'000'000}, std::numeric_limits<int64_t>::max()}) {
    EXPECT_THAT(Run({.table = "items",
                     .shape = Dims{bags, 0},
                     .combiner = Combiner::kSum}),
                Fails(kResourceExhausted, "Limits::max_reply_bytes"));
    EXPECT_THAT(Run({.table = "items",
                     .shape = Dims{bags, 0},
                     .combiner = Combiner::kSum,
                     .columns = Columns{0, 0}}),
                Fails(kResourceExhausted, "bags, above the limit"));
  }
}

TEST_F(EngineTest, ChecksTheModelAndVersion) {
  EXPECT_EQ(Must(engine_->Lookup({.model = "default", .version = 1})).version,
            1);
  EXPECT_THAT(engine_->Lookup({.model = "other"}),
              Fails(kNotFound, R"(the models are: "default")"));
  EXPECT_THAT(engine_->Lookup({.min_version = 2}),
              Fails(kUnavailable, "is at version 1"));
}

}  // namespace
}  // namespace rowcall
