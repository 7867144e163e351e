// Requests and replies to and from the public API's messages, caller's side.

#ifndef ROWCALL_NET_CODEC_LOOKUP_CLIENT_CODEC_H_
#define ROWCALL_NET_CODEC_LOOKUP_CLIENT_CODEC_H_

#include "absl/status/statusor.h"
#include "rowcall/lookup.h"

namespace rowcall {
namespace v1 {
class LookupRequest;
class LookupResponse;
}  // namespace v1

absl::Status EncodeLookup(const Request& request, v1::LookupRequest& message);

// Takes the values out of `message`, with no copy unless a query has an `out`.
absl::StatusOr<Reply> DecodeLookup(const Request& request,
                                   v1::LookupResponse& message);

}  // namespace rowcall

#endif  // ROWCALL_NET_CODEC_LOOKUP_CLIENT_CODEC_H_
