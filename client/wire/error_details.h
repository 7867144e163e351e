#ifndef ROWCALL_CLIENT_WIRE_ERROR_DETAILS_H_
#define ROWCALL_CLIENT_WIRE_ERROR_DETAILS_H_

#include <string>

#include "absl/status/status.h"

namespace rowcall::wire {

// gRPC's error details for `status`: a google.rpc.Status whose ErrorInfo holds
// the reason. Empty if it has no reason.
std::string ErrorDetails(const absl::Status& status);

}  // namespace rowcall::wire

#endif  // ROWCALL_CLIENT_WIRE_ERROR_DETAILS_H_
