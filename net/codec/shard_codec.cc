#include "net/codec/shard_codec.h"

#include <optional>
#include <string>

#include "absl/container/fixed_array.h"
#include "core/base/reason.h"
#include "core/base/status.h"
#include "net/codec/error_details.h"

namespace rowcall::codec {
namespace {

// Reads the tag and length of a length-delimited field, and takes them out of
// the `left` bytes that `reader` has.
std::optional<size_t> ReadPrefix(int number, PieceReader& reader,
                                 size_t& left) {
  const auto read_varint = [&]() -> std::optional<uint64_t> {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && left > 0; shift += 7) {
      std::byte next{};
      reader.Read(1, &next);
      --left;
      value |= (std::to_integer<uint64_t>(next) & 0x7f) << shift;
      if (next < std::byte{0x80}) return value;
    }
    return std::nullopt;
  };
  if (read_varint() != static_cast<uint64_t>(number << 3 | 2))
    return std::nullopt;
  return read_varint();
}

// Likewise reads all that comes before a response's payload, and returns the
// payload's size.
std::optional<size_t> ReadHeader(PieceReader& reader, size_t& left,
                                 v1::ResponseHeader& header) {
  const auto size =
      ReadPrefix(v1::ExchangeResponse::kHeaderFieldNumber, reader, left);
  if (!size || *size > left) return std::nullopt;
  left -= *size;
  absl::FixedArray<std::byte> bytes(*size);
  reader.Read(bytes.size(), bytes.data());
  if (!header.ParseFromArray(bytes.data(), bytes.size())) return std::nullopt;
  return ReadPrefix(v1::ExchangeResponse::kPayloadFieldNumber, reader, left);
}

}  // namespace

void EncodeError(const absl::Status& error, v1::Chunk& chunk) {
  chunk.set_code(static_cast<int>(error.code()));
  chunk.set_message(std::string(error.message()));
  chunk.set_reason(std::string(ReasonOf(error)));
}

absl::Status DecodeError(const v1::Chunk& chunk) {
  absl::Status error(static_cast<absl::StatusCode>(chunk.code()),
                     chunk.message());
  const bool overloaded =
      chunk.reason().empty()
          ? chunk.message().starts_with(kOverloadedText)  // Release 0.1.
          : chunk.reason() == kOverloaded;
  if (overloaded && absl::IsResourceExhausted(error)) return AsOverload(error);
  return ExplainUnknownValue(error);
}

std::optional<size_t> DecodeHead(Piece head, v1::ResponseHeader& header) {
  PieceReader reader({&head, 1});
  size_t left = head.size();
  if (!ReadHeader(reader, left, header)) return std::nullopt;
  return head.size() - left;
}

absl::StatusOr<PieceReader> DecodeResponse(std::span<const Piece> pieces,
                                           v1::ResponseHeader& header) {
  const auto malformed = [] { return Internal("it sent a malformed message"); };
  size_t left = 0;
  for (const Piece piece : pieces) left += piece.size();
  PieceReader reader(pieces);
  std::optional<size_t> payload = ReadHeader(reader, left, header);
  if (!payload || *payload > left) return malformed();
  for (const v1::Chunk& chunk : header.chunks()) {
    if (chunk.size() > *payload) return malformed();
    *payload -= chunk.size();
  }
  if (*payload != 0) return malformed();
  return reader;
}

}  // namespace rowcall::codec
