#ifndef ROWCALL_CLIENT_WIRE_ERROR_DETAILS_H_
#define ROWCALL_CLIENT_WIRE_ERROR_DETAILS_H_

#include <string>

#include "absl/status/status.h"

namespace rowcall::wire {

// gRPC's error details for `status`: a google.rpc.Status whose ErrorInfo holds
// the reason. Empty if it has no reason.
std::string ErrorDetails(const absl::Status& status);

// The reason in such details; empty if there is none.
std::string ReasonIn(const std::string& details);

}  // namespace rowcall::wire

#endif  // ROWCALL_CLIENT_WIRE_ERROR_DETAILS_H_
