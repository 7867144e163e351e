#include "server/services/inbound.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/base/copy.h"
#include "core/base/status.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"

namespace rowcall {
namespace {

// The C++ class does not say, but it is a pointer to the C structure.
bool IsCompressed(const grpc::ByteBuffer& buffer) {
  static_assert(std::is_standard_layout_v<grpc::ByteBuffer> &&
                sizeof(grpc::ByteBuffer) == sizeof(void*));
  const auto* raw = *reinterpret_cast<const grpc_byte_buffer* const*>(&buffer);
  return raw != nullptr && raw->data.raw.compression != GRPC_COMPRESS_NONE;
}

// Inflates gzip or deflate into `out`, or nowhere if that is null. Returns the
// size, having stopped once it is above `most`. Empty if the data is damaged.
std::optional<int64_t> Inflate(std::span<const Piece> pieces, int64_t most,
                               std::byte* out) {
  constexpr int kEitherHeader = MAX_WBITS + 32;
  z_stream stream{};
  if (inflateInit2(&stream, kEitherHeader) != Z_OK) return std::nullopt;
  const std::unique_ptr<z_stream, int (*)(z_stream*)> end(&stream, inflateEnd);

  std::array<Bytef, 1 << 15> discarded;
  size_t length = 0;  // Some of the pieces may be empty.
  for (const Piece piece : pieces) length += piece.size();
  int result = Z_OK;
  while (result == Z_OK && std::cmp_less_equal(stream.total_out, most)) {
    for (; stream.avail_in == 0 && !pieces.empty();
         pieces = pieces.subspan(1)) {
      stream.next_in = reinterpret_cast<const Bytef*>(pieces[0].data());
      stream.avail_in = pieces[0].size();
    }
    stream.next_out = out == nullptr
                          ? discarded.data()
                          : reinterpret_cast<Bytef*>(out) + stream.total_out;
    stream.avail_out =
        out == nullptr ? discarded.size() : most - stream.total_out;
    result = inflate(&stream, Z_NO_FLUSH);
  }
  const bool whole = result == Z_STREAM_END && stream.total_in == length;
  if (whole || std::cmp_greater(stream.total_out, most))
    return stream.total_out;
  return std::nullopt;
}

}  // namespace

Inbound::Inbound(grpc::ByteBuffer& buffer, Limit limit, MemoryAccount& account)
    : arrived_(buffer.Length()),
      compressed_(IsCompressed(buffer)),
      limit_(limit),
      own_memory_(account) {
  buffer_.Swap(&buffer);
  own_memory_.Force(held_);
}

Inbound::Inbound(codec::Received blocks, Limit limit, MemoryAccount& account)
    : blocks_(std::move(blocks)),
      arrived_(blocks_.size()),
      compressed_(false),
      limit_(limit),
      own_memory_(account) {
  ROWCALL_ASSERT(blocks_.pieces.size() == blocks_.owners.size());
  own_memory_.Force(held_);
}

absl::Status Inbound::MoveTo(Reservation& memory) {
  if (arrived_ > limit_.bytes) return TooLarge();
  own_memory_.Force(0);
  memory_ = &memory;
  return Hold(std::exchange(held_, 0));
}

absl::Status Inbound::Hold(int64_t bytes) {
  RETURN_IF_ERROR(memory_->Add(bytes - held_));
  held_ = bytes;
  return absl::OkStatus();
}

bool Inbound::IsLargerThan(int64_t bytes) const {
  if (arrived_ > bytes) return true;
  if (!compressed_) return false;
  grpc::ByteBuffer copy = buffer_;
  return Inflate(codec::Received::From(copy).pieces, bytes, nullptr) > bytes;
}

absl::Status Inbound::TooLarge() const {
  return ResourceExhausted("the message {} the limit of {} bytes {}",
                           compressed_ ? "inflates past" : "is above",
                           limit_.bytes, limit_.source);
}

absl::StatusOr<Piece> Inbound::Open() {
  if (arrived_ > limit_.bytes) return TooLarge();
  if (compressed_) return OpenCompressed();
  if (blocks_.pieces.size() == 1) return blocks_.pieces[0];

  // Each piece is freed once it is copied, so the message is never held twice.
  opened_ = std::make_unique_for_overwrite<std::byte[]>(arrived_);
  std::byte* out = opened_.get();
  for (size_t i = 0; i < blocks_.pieces.size(); ++i) {
    out = CopyTo(blocks_.pieces[i], out);
    blocks_.owners[i].reset();
  }
  std::vector<grpc::Slice> slices;
  if (buffer_.Length() > 0 && !buffer_.Dump(&slices).ok()) {
    return Internal("gRPC cannot show the message");
  }
  buffer_.Clear();
  for (grpc::Slice& slice : slices) {
    out = std::copy_n(reinterpret_cast<const std::byte*>(slice.begin()),
                      slice.size(), out);
    slice = grpc::Slice();
  }
  return Piece(opened_.get(), arrived_);
}

// Inflating twice, first only to count, takes no memory for a message that is
// then refused.
absl::StatusOr<Piece> Inbound::OpenCompressed() {
  const codec::Received received = codec::Received::From(buffer_);
  const auto size = Inflate(received.pieces, limit_.bytes, nullptr);
  if (!size) return InvalidArgument("the message cannot be inflated");
  if (*size > limit_.bytes) return TooLarge();
  RETURN_IF_ERROR(Hold(held_ + *size));
  opened_ = std::make_unique_for_overwrite<std::byte[]>(*size);
  Inflate(received.pieces, *size, opened_.get());
  return Piece(opened_.get(), *size);
}

absl::Status Inbound::Parse(google::protobuf::Message& message,
                            Reservation& memory, const Check& check) {
  ASSIGN_OR_RETURN(const Piece bytes, Open());
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  const auto invalid = [&] {
    return InvalidArgument(
        "the message is not a valid {}; keys that are not UTF-8 go in "
        "byte_keys",
        std::string(type.name()));
  };
  const std::optional<codec::Footprint> footprint = codec::Measure(bytes, type);
  if (!footprint) return invalid();
  if (check) RETURN_IF_ERROR(check(*footprint));
  RETURN_IF_ERROR(codec::CheckSwelling(*footprint, bytes.size()));
  RETURN_IF_ERROR(memory.Add(footprint->bytes));
  const bool parsed = message.ParseFromArray(bytes.data(), bytes.size());
  opened_.reset();
  RETURN_IF_ERROR(Hold(0));
  return parsed ? absl::OkStatus() : invalid();
}

}  // namespace rowcall
