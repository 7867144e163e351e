#ifndef ROWCALL_NET_TRANSPORT_GRPC_TRANSPORT_H_
#define ROWCALL_NET_TRANSPORT_GRPC_TRANSPORT_H_

#include <memory>

#include "net/transport/dialer.h"
#include "net/transport/transport.h"

namespace rowcall {

std::unique_ptr<Transport> NewGrpcTransport(Dialer dialer);

}  // namespace rowcall

#endif  // ROWCALL_NET_TRANSPORT_GRPC_TRANSPORT_H_
