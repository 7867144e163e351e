// shard.proto's Call, which is on the path of every lookup. It is encoded and
// decoded by hand, since protobuf's classes would copy the ids twice more and
// allocate for each list. Tests hold both directions to protobuf's own.

#ifndef ROWCALL_NET_CODEC_CALL_CODEC_H_
#define ROWCALL_NET_CODEC_CALL_CODEC_H_

#include <cstddef>
#include <cstdint>
#include <forward_list>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/memory_budget.h"
#include "core/execute/shard_query.h"
#include "net/codec/message.h"

namespace rowcall::codec {

// A Call's fields, apart from its queries.
struct CallHeading {
  uint64_t id = 0;
  uint64_t timeout_micros = 0;
  std::string_view model;
  uint64_t version = 0;
  std::string_view content_id;
};

// Appends a call to an ExchangeRequest. It borrows nothing.
void AppendCall(const CallHeading& heading, std::span<const ShardQuery> queries,
                Message& request);

// An upper bound on the bytes that `queries` add to a call's encoding.
size_t EncodedSizeBound(std::span<const ShardQuery> queries);

// A call that has arrived, and the memory that its views point into.
class DecodedCall {
 public:
  // Adds to `memory` before it allocates. Checks only what decoding needs;
  // CheckShardQueries() does the rest. Call it once.
  absl::Status Decode(Piece call, Reservation& memory);

  const CallHeading& heading() const { return heading_; }
  std::span<const ShardQuery> queries() const { return queries_; }

 private:
  using Keys = std::vector<std::string_view>;

  absl::Status DecodeQuery(Piece query, Reservation& memory);
  absl::StatusOr<std::span<const std::string_view>> SplitKeys(
      Piece bytes, std::span<const uint32_t> sizes, Reservation& memory);
  std::string_view Keep(Piece text);

  CallHeading heading_;
  absl::InlinedVector<ShardQuery, 1> queries_;
  std::unique_ptr<std::byte[]> lists_;  // With the strings, end to end.
  std::span<std::byte> unused_;         // Of `lists_`.
  std::vector<Keys> keys_;
  std::forward_list<Ranking> rankings_;
};

// The id of a call that was not decoded, as far as it can be told.
uint64_t IdOfCall(Piece call);

}  // namespace rowcall::codec

#endif  // ROWCALL_NET_CODEC_CALL_CODEC_H_
