// The server's side of EmbeddingService.Lookup's messages.

#ifndef ROWCALL_CLIENT_WIRE_PUBLIC_CODEC_H_
#define ROWCALL_CLIENT_WIRE_PUBLIC_CODEC_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/wire/message.h"
#include "rowcall/description.h"
#include "rowcall/lookup.h"
#include "rowcall/v1/embedding.pb.h"

namespace rowcall::wire {

// Borrows the message that it was decoded from.
struct DecodedRequest {
  Request request;
  std::vector<std::string_view> keys;  // Behind the queries' keys.
};

// Checks only what decoding needs; planning does the rest.
absl::StatusOr<DecodedRequest> Decode(const v1::LookupRequest& message,
                                      const Limits& limits);

// A LookupResponse that shares the results' memory. Readable values take more
// room than stored ones, so they can still exceed the reply limit.
absl::StatusOr<Message> Encode(const Reply& reply, bool readable,
                               const Limits& limits);

}  // namespace rowcall::wire

#endif  // ROWCALL_CLIENT_WIRE_PUBLIC_CODEC_H_
