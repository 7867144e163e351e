#ifndef ROWCALL_CLIENT_LOADTEST_CONNECT_H_
#define ROWCALL_CLIENT_LOADTEST_CONNECT_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "client/router/observer.h"
#include "rowcall/description.h"
#include "rowcall/lookup.h"
#include "rowcall/router.h"

namespace rowcall::loadtest {

// Which client sends the load. kAuto picks the Router, unless the targets are
// gateways or only some of a cluster's shards.
enum class Api : uint8_t { kAuto, kRouter, kPublic };

struct Connection {
  std::unique_ptr<Client> client;
  Api api = Api::kRouter;  // Never kAuto.
  Description cluster;
};

// `observer` must outlive the connection.
absl::StatusOr<Connection> Connect(const Router::Options& options, Api api,
                                   RouterObserver& observer);

// How the client reaches its servers now: "direct", "grpc", "mixed" or "none".
std::string TransportInUse(const Connection& connection);

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_CONNECT_H_
