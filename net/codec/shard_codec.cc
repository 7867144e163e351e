#include "net/codec/shard_codec.h"

#include <optional>
#include <string>

#include "absl/container/fixed_array.h"
#include "core/base/reason.h"
#include "core/base/status.h"
#include "core/lookup/plan.h"
#include "net/codec/spans.h"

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

void Encode(const ShardQuery& query, v1::ShardQuery& message) {
  message.set_table(query.table);
  message.set_operation(
      static_cast<v1::Operation>(static_cast<int>(query.operation) + 1));
  Append(query.ids.integers, *message.mutable_ids());
  for (const std::string_view key : query.ids.strings) {
    message.mutable_keys()->append(key);
    message.add_key_sizes(key.size());
  }
  Append(query.lengths, *message.mutable_lengths());
  Append(query.factors, *message.mutable_factors());
  message.set_first_column(query.first_column);
  message.set_column_count(query.column_count);
  if (query.clip.max_norm > 0) {
    message.set_max_norm(query.clip.max_norm);
    message.set_norm_type(query.clip.norm_type);
  }
}

size_t EncodedSizeBound(std::span<const ShardQuery> queries) {
  constexpr size_t kTagsAndScalars = 96;
  size_t size = 0;
  for (const ShardQuery& query : queries) {
    size += kTagsAndScalars + query.ids.integers.size_bytes() +
            query.lengths.size_bytes() + query.factors.size_bytes();
    for (const std::string_view key : query.ids.strings)
      size += sizeof(uint32_t) + key.size();
  }
  return size;
}

int64_t DecodedBytes(const v1::Call& message) {
  int64_t bytes = 0;
  for (const v1::ShardQuery& query : message.queries()) {
    bytes +=
        sizeof(ShardQuery) + query.key_sizes_size() * sizeof(std::string_view);
  }
  return bytes;
}

absl::StatusOr<DecodedCall> Decode(const v1::Call& message) {
  // Each query of a request may bring two stand-in rows.
  if (static_cast<size_t>(message.queries_size()) > 3 * kMaxQueries) {
    return ResourceExhausted("the call has {} queries; the most is {}",
                             message.queries_size(), 3 * kMaxQueries);
  }
  DecodedCall call;
  size_t keys = 0;
  for (const v1::ShardQuery& query : message.queries())
    keys += query.key_sizes_size();
  call.keys.reserve(keys);
  call.queries.reserve(message.queries_size());

  for (const v1::ShardQuery& query : message.queries()) {
    if (query.operation() == v1::OPERATION_UNSPECIFIED ||
        !v1::Operation_IsValid(query.operation())) {
      return InvalidArgument("operation {} is unknown",
                             static_cast<int>(query.operation()));
    }
    std::string_view text = query.keys();
    for (const uint32_t size : query.key_sizes()) {
      if (size > text.size())
        return InvalidArgument("key_sizes run past the end of keys");
      call.keys.push_back(text.substr(0, size));
      text.remove_prefix(size);
    }
    call.queries.push_back(
        {.table = query.table(),
         .operation = static_cast<Operation>(query.operation() - 1),
         .ids = {View(query.ids()),
                 std::span(call.keys).last(query.key_sizes_size())},
         .lengths = View(query.lengths()),
         .factors = View(query.factors()),
         .first_column = query.first_column(),
         .column_count = query.column_count(),
         .clip = {query.max_norm(), query.norm_type()}});
  }
  return call;
}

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
  return error;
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
