#ifndef ROWCALL_CLIENT_CAPI_REQUEST_H_
#define ROWCALL_CLIENT_CAPI_REQUEST_H_

#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "rowcall/c.h"
#include "rowcall/lookup.h"

namespace rowcall::capi {

// A caller's request in C++'s types. It borrows the caller's buffers.
struct DecodedRequest {
  Request request;
  std::vector<std::vector<std::string_view>> keys;  // What queries point into.
};

// Checks all that C's types leave open. The Client checks what the fields mean.
// `decoded.request.timeout` stays if the request has none.
absl::Status Decode(const rowcall_request* given, DecodedRequest& decoded);

}  // namespace rowcall::capi

#endif  // ROWCALL_CLIENT_CAPI_REQUEST_H_
