#ifndef ROWCALL_SERVER_SERVICES_RPC_SERVER_H_
#define ROWCALL_SERVER_SERVICES_RPC_SERVER_H_

#include <chrono>
#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/router/cluster_router.h"
#include "core/base/memory_budget.h"
#include "core/table/catalog.h"
#include "rowcall/description.h"
#include "rowcall/lookup.h"
#include "server/options.h"

namespace rowcall {

class Authenticator;

// Hears what the services do, on the request threads.
class ServiceObserver {
 public:
  virtual ~ServiceObserver() = default;

  // A public lookup has ended. Names in `request` are the caller's, and are
  // known to exist only if `reply` is OK.
  virtual void OnLookup(const Request& request,
                        const absl::StatusOr<Reply>& reply,
                        std::chrono::nanoseconds latency) = 0;

  // A call from a router to this shard has ended.
  virtual void OnShardCall(absl::StatusCode code,
                           std::chrono::nanoseconds latency) = 0;

  // Such a call has read `ids` ids of a table, which lacks `missing` of them.
  virtual void OnShardQuery(const ModelInfo& model, const TableInfo& table,
                            int64_t ids, int64_t missing) = 0;

  // A call of either kind was refused or dropped for overload.
  virtual void OnShed() = 0;
};

// The server's ports and services, and the threads that run them.
class RpcServer {
 public:
  // What these refer to must outlive the rpc_server.
  struct Dependencies {
    const ServerOptions& options;
    Catalog& catalog;
    ClusterRouter& router;
    Authenticator& authenticator;
    MemoryBudget& memory;
    ServiceObserver& observer;
  };

  // Call first, while the process has one thread and has not used gRPC.
  static void ConfigureGrpc();

  // Returns once it is listening, alive and not ready.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(
      const Dependencies& dependencies);

  // Lets running calls finish, for a few seconds at most.
  virtual ~RpcServer() = default;

  virtual int port() const = 0;
  virtual bool only_loopback() const = 0;

  // Sets what health checks answer. Thread-safe.
  virtual void SetReady(bool ready) = 0;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_SERVICES_RPC_SERVER_H_
