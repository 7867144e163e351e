#ifndef ROWCALL_SERVER_SERVER_H_
#define ROWCALL_SERVER_SERVER_H_

#include <atomic>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "client/router/cluster_router.h"
#include "core/base/memory_budget.h"
#include "core/base/spare_cores.h"
#include "core/execute/scan_pool.h"
#include "core/table/catalog.h"
#include "net/transport/dialer.h"
#include "server/disk/disk_reader.h"
#include "server/flags.h"
#include "server/metrics/metrics.h"
#include "server/services/authenticator.h"
#include "server/services/rpc_server.h"
#include "server/usage_counter.h"
#include "server/versions/manager.h"

namespace rowcall {

// The parts of rowcall-server, put together. For use by one thread.
class Server {
 public:
  // Returns once it is listening: alive, and not yet ready. It follows a
  // repository by itself; tables from flags are the caller's to publish.
  static absl::StatusOr<std::unique_ptr<Server>> Start(ServerFlags flags);

  // Lets running calls finish, for a few seconds at most.
  ~Server();

  Catalog& catalog() { return catalog_; }
  const std::shared_ptr<MemoryBudget>& memory() { return memory_; }
  const std::shared_ptr<Disk>& disk() { return disk_; }  // May be null.

  // Updates the health service and the counts of ids. Call it often.
  void Tick();

  // Tells routers and load balancers to go elsewhere, and goes on answering.
  void StartDraining();

 private:
  explicit Server(ServerFlags flags);

  absl::Status OpenDisk();
  absl::Status StartRouter();
  absl::Status StartListening();
  void WarnIfExposed() const;
  void WarnOfUnknownTables() const;
  absl::Status Readiness() const;
  void UpdateReadiness();

  // Each may refer to those above it.
  const ServerFlags flags_;
  const ServerOptions& options_ = flags_.options;
  std::atomic<bool> ready_ = false;
  // Shared with loads, which may outlive the server.
  const std::shared_ptr<MemoryBudget> memory_;
  std::shared_ptr<Disk> disk_;
  Catalog catalog_;
  std::optional<UsageCounter> usage_;
  SpareCores spare_cores_{options_.threads};
  ScanPool scans_{IsGateway(options_) ? 0 : options_.threads};
  std::unique_ptr<Authenticator> authenticator_;
  Dialer dialer_;
  std::unique_ptr<Metrics> metrics_;
  std::unique_ptr<DiskReader> disk_reader_;
  std::unique_ptr<VersionManager> versions_;  // Null without a repository.
  std::unique_ptr<ClusterRouter> router_;
  std::unique_ptr<RpcServer> rpc_server_;
  std::shared_ptr<void> exporter_;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_SERVER_H_
