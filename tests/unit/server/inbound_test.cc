#include "server/services/inbound.h"

#include <zlib.h>

#include <string>
#include <vector>

#include "core/base/status.h"
#include "gtest/gtest.h"
#include "tests/unit/status_matchers.h"

namespace rowcall {
namespace {

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

std::string Deflate(const std::string& text) {
  uLongf size = compressBound(text.size());
  std::string deflated(size, '\0');
  compress(reinterpret_cast<Bytef*>(deflated.data()), &size,
           reinterpret_cast<const Bytef*>(text.data()), text.size());
  return deflated.substr(0, size);
}

// Opens a compressed message that arrived in those pieces.
absl::StatusOr<std::string> Open(const std::vector<std::string>& pieces,
                                 int64_t limit) {
  grpc_byte_buffer* raw =
      grpc_raw_compressed_byte_buffer_create(nullptr, 0, GRPC_COMPRESS_DEFLATE);
  for (const std::string& piece : pieces) {
    grpc_slice_buffer_add_indexed(
        &raw->data.raw.slice_buffer,
        grpc_slice_from_static_buffer(piece.data(), piece.size()));
  }
  grpc::ByteBuffer buffer;
  *reinterpret_cast<grpc_byte_buffer**>(&buffer) = raw;
  MemoryBudget budget;
  MemoryAccount account(budget);
  Inbound inbound(buffer, {limit, "of this test"}, account);
  ASSIGN_OR_RETURN(const Piece bytes, inbound.Open());
  return std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

TEST(Inbound, InflatesAMessageHoweverItIsCut) {
  const std::string text(100'000, 'x');
  const std::string deflated = Deflate(text);
  for (size_t cut = 0; cut <= deflated.size(); ++cut) {
    EXPECT_EQ(Must(Open({deflated.substr(0, cut), deflated.substr(cut), ""},
                        text.size())),
              text);
  }
  EXPECT_EQ(Must(Open({Deflate("")}, 100)), "");
}

TEST(Inbound, RefusesOneByteTooMany) {
  EXPECT_THAT(Open({Deflate(std::string(1001, 'x'))}, 1000),
              Fails(absl::StatusCode::kResourceExhausted, "1000 bytes"));
}

TEST(Inbound, RefusesCompressedDataThatEndsEarlyOrLate) {
  const std::string deflated = Deflate(std::string(1000, 'x'));
  for (size_t size = 0; size < deflated.size(); ++size) {
    EXPECT_THAT(Open({deflated.substr(0, size)}, 2000),
                Fails(kInvalid, "inflated"));
  }
  EXPECT_THAT(Open({deflated, "x"}, 2000), Fails(kInvalid, "inflated"));
}

}  // namespace
}  // namespace rowcall
