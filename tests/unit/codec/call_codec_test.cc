#include "net/codec/call_codec.h"

#include <google/protobuf/text_format.h>
#include <google/protobuf/unknown_field_set.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "rowcall/v1/shard.pb.h"
#include "tests/unit/codec/encoded_call.h"
#include "tests/unit/status_matchers.h"

namespace rowcall::codec {
namespace {

using ::testing::ElementsAre;

// Every field has a value of its own, so that none can stand in for another.
constexpr char kEveryField[] = R"(
  id: 300 timeout_micros: 70000 model: "ranker" version: 5 content_id: "abc"
  queries {
    table: 2 operation: OPERATION_SUM ids: [ 7, -1, 9000000000 ]
    lengths: [ 1, 2 ] factors: [ 0.5, 1.5, -2 ]
    first_column: 3 column_count: 200 max_norm: 1.25 norm_type: 4
  }
  queries { operation: OPERATION_GATHER keys: "abc" key_sizes: [ 2, 0, 1 ] }
  queries { operation: OPERATION_COSINE ids: 11 }
  queries {
    operation: OPERATION_TOP_DOT k: 12 excluded_ids: [ 13, -14 ]
    excluded_keys: "def" excluded_key_sizes: [ 1, 2 ] excluded_lengths: 15
  })";

v1::Call Parse(const std::string& text) {
  v1::Call call;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &call));
  return call;
}

class CallCodec : public testing::Test {
 protected:
  absl::Status Decode(const std::string& bytes) {
    call_ = {};
    return call_.Decode(std::as_bytes(std::span(bytes)), memory_);
  }

  MemoryBudget budget_;
  MemoryAccount account_{budget_};
  Reservation memory_{account_};
  DecodedCall call_;
};

TEST_F(CallCodec, TheSampleHasEveryFieldOfTheProtocol) {
  EXPECT_EQ(v1::Call::descriptor()->field_count(), 6);
  EXPECT_EQ(v1::ShardQuery::descriptor()->field_count(), 16);
}

TEST_F(CallCodec, ReadsWhatProtobufWrites) {
  ASSERT_THAT(Decode(Parse(kEveryField).SerializeAsString()), IsOk());
  EXPECT_THAT(call_.heading(),
              testing::FieldsAre(300, 70000, "ranker", 5, "abc"));
  ASSERT_EQ(call_.queries().size(), 4);
  const ShardQuery& sum = call_.queries()[0];
  EXPECT_EQ(sum.table, 2);
  EXPECT_EQ(sum.operation, Operation::kSum);
  EXPECT_EQ(std::vector(sum.ids.integers.begin(), sum.ids.integers.end()),
            (std::vector<int64_t>{7, -1, 9'000'000'000}));
  EXPECT_THAT(std::vector(sum.lengths.begin(), sum.lengths.end()),
              ElementsAre(1, 2));
  EXPECT_THAT(std::vector(sum.factors.begin(), sum.factors.end()),
              ElementsAre(0.5, 1.5, -2));
  EXPECT_EQ(sum.first_column, 3);
  EXPECT_EQ(sum.column_count, 200);
  EXPECT_THAT(sum.clip, testing::FieldsAre(1.25, 4));
  const std::span<const std::string_view> keys = call_.queries()[1].ids.strings;
  EXPECT_THAT(std::vector(keys.begin(), keys.end()),
              ElementsAre("ab", "", "c"));
  EXPECT_EQ(call_.queries()[2].operation, Operation::kCosine);
  EXPECT_EQ(call_.queries()[2].ids.integers[0], 11);
  const Ranking& ranking = *call_.queries()[3].ranking;
  EXPECT_EQ(ranking.k, 12);
  EXPECT_EQ(ranking.excluded.integers[1], -14);
  EXPECT_EQ(ranking.excluded.strings[1], "ef");
  EXPECT_EQ(ranking.excluded_lengths[0], 15);
}

TEST_F(CallCodec, WritesWhatProtobufWrites) {
  const std::string bytes = Parse(kEveryField).SerializeAsString();
  ASSERT_THAT(Decode(bytes), IsOk());
  EXPECT_EQ(EncodedCall(call_.heading(), call_.queries()), bytes);
  EXPECT_LE(EncodedCall({}, call_.queries()).size(),
            EncodedSizeBound(call_.queries()));
}

TEST_F(CallCodec, ReadsListsThatAreNotPackedAndSkipsUnknownFields) {
  v1::Call call = Parse("id: 1 queries { operation: OPERATION_GATHER ids: 4 }");
  v1::ShardQuery& query = *call.mutable_queries(0);
  auto& extra = *v1::ShardQuery::GetReflection()->MutableUnknownFields(&query);
  extra.AddFixed64(v1::ShardQuery::kIdsFieldNumber, 5);
  extra.AddVarint(99, 6);
  extra.AddGroup(98)->AddFixed64(v1::ShardQuery::kIdsFieldNumber, 7);
  ASSERT_THAT(Decode(call.SerializeAsString()), IsOk());
  const std::span<const int64_t> ids = call_.queries()[0].ids.integers;
  EXPECT_THAT(std::vector(ids.begin(), ids.end()), ElementsAre(4, 5));
}

TEST_F(CallCodec, RefusesACutWhereProtobufDoes) {
  const std::string whole = Parse(kEveryField).SerializeAsString();
  for (size_t size = 0; size < whole.size(); ++size) {
    const std::string bytes = whole.substr(0, size);
    EXPECT_EQ(Decode(bytes).ok(), v1::Call().ParseFromString(bytes)) << size;
  }
}

TEST_F(CallCodec, NamesWhatIsWrong) {
  const auto error = [&](const std::string& text) {
    return std::string(Decode(Parse(text).SerializeAsString()).message());
  };
  EXPECT_EQ(error("queries { operation: 99 }"), "operation 99 is unknown");
  EXPECT_EQ(error("queries { operation: 1 keys: 'a' key_sizes: 2 }"),
            "key_sizes run past the end of keys");
}

}  // namespace
}  // namespace rowcall::codec
