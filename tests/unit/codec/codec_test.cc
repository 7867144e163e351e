#include <span>
#include <string>

#include "core/base/reason.h"
#include "core/lookup/plan.h"
#include "gtest/gtest.h"
#include "net/codec/error_details.h"
#include "net/codec/fields.h"
#include "net/codec/shard_codec.h"
#include "rowcall/v1/embedding.pb.h"
#include "tests/unit/status_matchers.h"

namespace rowcall::codec {
namespace {

std::optional<Footprint> MeasureRequest(const std::string& bytes) {
  return Measure(std::as_bytes(std::span(bytes)),
                 *v1::LookupRequest::descriptor());
}

TEST(Measure, TheLargestUsefulRequestDoesNotSwell) {
  v1::LookupRequest request;
  for (size_t i = 0; i < kMaxQueries; ++i) {
    v1::Query& query = *request.add_queries();
    query.set_table("t");
    for (int key = 0; key < 20; ++key) query.add_keys("");
    for (int axis = 0; axis < 32; ++axis) {
      query.mutable_shape()->add_dims(1);
      query.mutable_sparse()->add_dense_shape(1);
    }
    query.mutable_columns();
    query.mutable_default_id()->set_key("a");
    query.mutable_padding_id()->set_key("b");
    query.mutable_empty_bag_id()->set_key("c");
  }
  const std::string bytes = request.SerializeAsString();
  const Footprint footprint = MeasureRequest(bytes).value();
  EXPECT_EQ(footprint.children, kMaxQueries);
  EXPECT_EQ(footprint.strings, 20 * kMaxQueries);
  EXPECT_GE(footprint.bytes, request.SpaceUsedLong());
  EXPECT_THAT(CheckSwelling(footprint, bytes.size()), IsOk());
}

TEST(Measure, APackedListCostsItsOwnSize) {
  v1::LookupRequest request;
  request.add_queries()->mutable_ids()->Resize(1'000'000, 7);
  EXPECT_NEAR(MeasureRequest(request.SerializeAsString()).value().bytes, 8e6,
              2e3);
}

TEST(Measure, RefusesAMessageThatIsCutShort) {
  v1::LookupRequest request;
  request.add_queries()->add_ids(1);
  const std::string bytes = request.SerializeAsString();
  for (size_t size = 1; size < bytes.size(); ++size) {
    EXPECT_FALSE(MeasureRequest(bytes.substr(0, size))) << size;
  }
}

TEST(ErrorDetails, CarryTheReason) {
  EXPECT_EQ(ReasonIn(ErrorDetails(Overloaded("9 calls"))), kOverloaded);
  EXPECT_EQ(ReasonIn(ErrorDetails(ResourceExhausted("9 ids"))), kLimitExceeded);
  EXPECT_EQ(ReasonIn(ErrorDetails(NotFound("a table"))), "");
}

TEST(ChunkError, KeepsItsReasonWhateverItsText) {
  v1::Chunk chunk;
  EncodeError(Overloaded("9 calls"), chunk);
  EXPECT_EQ(chunk.message(), "overloaded: 9 calls");
  chunk.set_message("busy");
  EXPECT_TRUE(IsOverload(DecodeError(chunk)));

  EncodeError(ResourceExhausted("overloaded: is this table's name"), chunk);
  EXPECT_FALSE(IsOverload(DecodeError(chunk)));
}

TEST(ChunkError, FromTheFirstReleaseIsJudgedByItsText) {
  v1::Chunk chunk;
  chunk.set_code(static_cast<int>(absl::StatusCode::kResourceExhausted));
  chunk.set_message("overloaded: 9 calls");
  EXPECT_TRUE(IsOverload(DecodeError(chunk)));
  chunk.set_message("table \"overloaded: \": too many ids");
  EXPECT_FALSE(IsOverload(DecodeError(chunk)));
}

}  // namespace
}  // namespace rowcall::codec
