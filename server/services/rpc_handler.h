#ifndef ROWCALL_SERVER_SERVICES_RPC_HANDLER_H_
#define ROWCALL_SERVER_SERVICES_RPC_HANDLER_H_

#include "grpcpp/generic/async_generic_service.h"
#include "server/connections/connections.h"
#include "server/services/context.h"
#include "server/services/event_loop.h"

namespace rowcall {

// Where one port's RPCs come from.
struct RpcSource {
  ServiceContext& context;
  Connections& connections;
  bool health_only = false;
  // gRPC's generic service shows an RPC before it receives any message, so a
  // caller who is refused sends in vain. Its messages are raw bytes, so rows
  // are never copied into one.
  grpc::AsyncGenericService service;
};

// Waits for one RPC of any method, and for the next when that arrives. Every
// method so gets the same checks of tokens, messages and stalled writes.
void ListenForRpc(RpcSource& source, EventLoop& loop);

}  // namespace rowcall

#endif  // ROWCALL_SERVER_SERVICES_RPC_HANDLER_H_
