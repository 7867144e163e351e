#ifndef ROWCALL_NET_TRANSPORT_AUTO_TRANSPORT_H_
#define ROWCALL_NET_TRANSPORT_AUTO_TRANSPORT_H_

#include <memory>

#include "absl/status/statusor.h"
#include "net/transport/dialer.h"
#include "net/transport/transport.h"

namespace rowcall {

// Each of its streams is direct if the server allows that, and otherwise gRPC.
// The dialer must not use TLS.
absl::StatusOr<std::unique_ptr<Transport>> NewAutoTransport(
    const Dialer& dialer);

}  // namespace rowcall

#endif  // ROWCALL_NET_TRANSPORT_AUTO_TRANSPORT_H_
