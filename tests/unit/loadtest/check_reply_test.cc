#include "client/loadtest/check_reply.h"

#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "tests/unit/status_matchers.h"

namespace rowcall::loadtest {
namespace {

constexpr auto kWrong = absl::StatusCode::kDataLoss;

Tensor Floats(Dims shape, const std::vector<float>& values) {
  return Must(Must(Tensor::Borrow(DType::kFloat32, std::move(shape),
                                  std::as_bytes(std::span(values))))
                  .Clone());
}

// Against the table [[3, 4], [-6, 8], [0, 1]].
absl::Status Check(Query query, const std::vector<int64_t>& ids,
                   Result result) {
  query.table = "t";
  query.ids = ids;
  const TableData data{{Floats({3, 2}, {3, 4, -6, 8, 0, 1})}};
  return CheckReply({.queries = {std::move(query)}},
                    {.version = 7, .results = {std::move(result)}},
                    {{"t", Must(TableFromFiles("t", data))}});
}

TEST(CheckReply, WantsPlainRowsBitForBit) {
  EXPECT_THAT(Check({}, {2, 0}, {Floats({2, 2}, {0, 1, 3, 4})}), IsOk());
  EXPECT_THAT(
      Check({}, {2, 0}, {Floats({2, 2}, {0, 1, 3, std::nextafter(4.F, 5.F)})}),
      Fails(kWrong,
            R"(version 7, table "t": id 0 at position 1: value 1 is 4.00000048)"
            ", but the source gives 4"));
  EXPECT_THAT(Check({}, {2}, {Floats({1, 2}, {-0.F, 1})}),
              Fails(kWrong, "value 0"));
  EXPECT_THAT(Check({}, {2}, {Floats({2}, {0, 1})}),
              Fails(kWrong, "should be float32 [1, 2]"));
}

TEST(CheckReply, AcceptsEachKindOfAnswerAndNoneThatIsSlightlyOff) {
  const std::vector<int64_t> lengths = {2, 0};
  const std::vector<float> weights = {3, 4};
  const std::vector<float> vector = {0, 2};
  const auto bags = [&](Combiner combiner, Query query = {}) {
    query.combiner = combiner;
    query.lengths = lengths;
    return query;
  };
  struct Case {
    Query query;
    Dims shape;
    std::vector<float> values;
  };
  for (Case& c : std::vector<Case>{
           {{.columns = Columns{1, 2}}, {2, 1}, {4, 8}},
           {{.max_norm = 5}, {2, 2}, {3, 4, -3, 4}},
           {{.max_norm = 7, .norm_type = 1}, {2, 2}, {3, 4, -3, 4}},
           {{.score_against = vector}, {2}, {8, 16}},
           {{.score_against = vector, .metric = Metric::kCosine},
            {2},
            {.8, .8}},
           {bags(Combiner::kSum), {2, 2}, {-3, 12, 0, 0}},
           {bags(Combiner::kMax), {2, 2}, {3, 8, 0, 0}},
           {bags(Combiner::kMean, {.padding_id = "1"}), {2, 2}, {3, 4, 0, 0}},
           {bags(Combiner::kMean, {.empty_bag_id = 2}),
            {2, 2},
            {-1.5, 6, 0, 1}},
           {bags(Combiner::kSqrtN, {.weights = weights}),
            {2, 2},
            {-3, 8.8, 0, 0}}}) {
    SCOPED_TRACE(testing::PrintToString(c.values));
    EXPECT_THAT(Check(c.query, {0, 1}, {Floats(c.shape, c.values)}), IsOk());
    for (size_t i = 0; i < c.values.size(); ++i) {
      for (const float error : {1e-4F, NAN, INFINITY}) {
        std::vector<float> off = c.values;
        off[i] += error;
        EXPECT_THAT(Check(c.query, {0, 1}, {Floats(c.shape, off)}),
                    Fails(kWrong, "but the source gives"));
      }
    }
  }
}

TEST(CheckReply, ChecksWhichIdsAreMissing) {
  const Tensor rows = Floats({2, 2}, {3, 4, 0, 0});
  const Query zeros = {.on_missing = OnMissing::kZeros};
  EXPECT_THAT(Check(zeros, {0, 9}, {rows, {1}}), IsOk());
  EXPECT_THAT(Check(zeros, {0, 9}, {rows}), Fails(kWrong, "marked as missing"));
  EXPECT_THAT(Check(zeros, {0, 1}, {rows, {1}}), Fails(kWrong, "position 1"));
  EXPECT_THAT(Check({}, {0, 9}, {rows, {1}}), Fails(kWrong, "was answered"));
  EXPECT_THAT(Check({}, {0, 1}, {rows, {}, {1}}), Fails(kWrong, "unavailable"));
}

TEST(DecodeValue, ReadsNarrowAndPackedRows) {
  const auto decode = [](RowFormat format, std::vector<uint16_t> words,
                         size_t index) {
    return DecodeValue(format, std::as_bytes(std::span(words)).data(), index);
  };
  EXPECT_EQ(decode({DType::kFloat16}, {0xc500}, 0), -5);
  EXPECT_EQ(decode({DType::kFloat16}, {0x0001}, 0), 0x1p-24);
  EXPECT_EQ(decode({DType::kFloat16}, {0x7c00}, 0), INFINITY);
  EXPECT_EQ(decode({DType::kBFloat16}, {0, 0x3fc0}, 1), 1.5);
  // The second code is 3, the scale 2 and the bias -1.
  EXPECT_EQ(decode({.quantization = Quantization::kQ8, .width = 2},
                   {0x0300, 0, 0x4000, 0, 0xbf80}, 1),
            5);
  EXPECT_EQ(decode({.quantization = Quantization::kQ4, .width = 4},
                   {0x0030, 0x4000, 0xbc00}, 1),
            5);
}

}  // namespace
}  // namespace rowcall::loadtest
