#ifndef ROWCALL_NET_CODEC_ERROR_DETAILS_H_
#define ROWCALL_NET_CODEC_ERROR_DETAILS_H_

#include <string>

#include "absl/status/status.h"

namespace rowcall::codec {

// gRPC's error details for `status`: a google.rpc.Status whose ErrorInfo holds
// the reason. Empty if it has no reason.
std::string ErrorDetails(const absl::Status& status);

// The reason in such details; empty if there is none.
std::string ReasonIn(const std::string& details);

// Release 0.1 refuses top-k by the number of an enum's value. Says what that
// means, and leaves any other status as it is.
absl::Status ExplainUnknownValue(absl::Status status);

}  // namespace rowcall::codec

#endif  // ROWCALL_NET_CODEC_ERROR_DETAILS_H_
