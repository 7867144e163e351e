#ifndef ROWCALL_NET_TRANSPORT_GRPC_TRANSPORT_H_
#define ROWCALL_NET_TRANSPORT_GRPC_TRANSPORT_H_

#include <memory>

#include "net/transport/dialer.h"
#include "net/transport/transport.h"

namespace rowcall {

// Streams that are gRPC calls. Every release of the server takes them, and they
// can use TLS.
class GrpcTransport : public Transport {
 public:
  // Whether no stream is left to have an event. May run beside other methods.
  virtual bool empty() const = 0;

  // Makes an event that concerns no stream, in order to end a Wait(). For one
  // thread, which may be any.
  virtual void Interrupt() = 0;
};

std::unique_ptr<GrpcTransport> NewGrpcTransport(Dialer dialer);

}  // namespace rowcall

#endif  // ROWCALL_NET_TRANSPORT_GRPC_TRANSPORT_H_
