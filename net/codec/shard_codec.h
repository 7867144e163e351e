// ShardService's responses. call_codec.h has what routers send.

#ifndef ROWCALL_NET_CODEC_SHARD_CODEC_H_
#define ROWCALL_NET_CODEC_SHARD_CODEC_H_

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "core/base/piece_reader.h"
#include "rowcall/v1/shard.pb.h"

namespace rowcall::codec {

// The newest version of the protocol, and the oldest that is still spoken.
inline constexpr uint32_t kProtocol = 1;
inline constexpr uint32_t kOldestProtocol = 1;

// A call's error, with its reason.
void EncodeError(const absl::Status& error, v1::Chunk& chunk);
absl::Status DecodeError(const v1::Chunk& chunk);

// Parses the header at the start of an ExchangeResponse, and returns where the
// payload begins. Empty if `head` ends before that, or is malformed.
std::optional<size_t> DecodeHead(Piece head, v1::ResponseHeader& header);

// Parses an ExchangeResponse's header, and returns a reader of its payload,
// which holds exactly the header's chunks.
absl::StatusOr<PieceReader> DecodeResponse(std::span<const Piece> pieces,
                                           v1::ResponseHeader& header);

}  // namespace rowcall::codec

#endif  // ROWCALL_NET_CODEC_SHARD_CODEC_H_
