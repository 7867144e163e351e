#ifndef ROWCALL_SERVER_SERVICES_RPC_SERVER_H_
#define ROWCALL_SERVER_SERVICES_RPC_SERVER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "client/router/cluster_router.h"
#include "core/base/memory_budget.h"
#include "core/base/spare_cores.h"
#include "core/table/catalog.h"
#include "net/transport/dialer.h"
#include "server/observer.h"
#include "server/options.h"

namespace rowcall {

class Authenticator;
class BlockReader;
class ScanPool;
class UsageCounter;

// The server's ports and services, and the threads that run them.
class RpcServer {
 public:
  // What these refer to must outlive it.
  struct Dependencies {
    const ServerOptions& options;
    Catalog& catalog;
    ClusterRouter& router;
    Authenticator& authenticator;
    const Dialer& dialer;  // For peers.
    MemoryBudget& memory;
    ServiceObserver& observer;
    SpareCores* cores = nullptr;
    UsageCounter* usage = nullptr;  // Null if this server counts no ids.
    BlockReader* disk = nullptr;    // Null if no table is on disk.
    ScanPool* scans = nullptr;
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
