// The server's side of EmbeddingService.Lookup's messages.

#ifndef ROWCALL_NET_CODEC_LOOKUP_SERVER_CODEC_H_
#define ROWCALL_NET_CODEC_LOOKUP_SERVER_CODEC_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/memory_budget.h"
#include "net/codec/message.h"
#include "rowcall/description.h"
#include "rowcall/lookup.h"
#include "rowcall/v1/embedding.pb.h"

namespace rowcall::codec {

// Borrows the message that it was decoded from.
struct DecodedRequest {
  Request request;
  std::vector<std::string_view> keys;  // Behind the queries' keys.
};

// The most memory that Decode() takes, with a copy of its request.
int64_t DecodedBytes(const v1::LookupRequest& message);

// Checks only what decoding needs; planning does the rest.
absl::StatusOr<DecodedRequest> Decode(const v1::LookupRequest& message);

// A LookupResponse that shares the results' memory. Readable values take more
// room than stored ones, so they can still exceed the reply limit. What it
// takes beyond the values is added to `memory`.
absl::StatusOr<Message> Encode(const Reply& reply, bool readable,
                               const Limits& limits, Reservation& memory);

// A query's enums by their numbers, which the C API shares.
struct QueryEnums {
  int combiner;
  int on_missing;
  int metric;
  int dtype;
};

absl::Status DecodeEnums(const QueryEnums& enums, Query& query);

}  // namespace rowcall::codec

#endif  // ROWCALL_NET_CODEC_LOOKUP_SERVER_CODEC_H_
