#ifndef ROWCALL_SERVER_METRICS_METRICS_H_
#define ROWCALL_SERVER_METRICS_METRICS_H_

#include <atomic>
#include <memory>

#include "absl/status/statusor.h"
#include "client/router/cluster_router.h"
#include "client/router/observer.h"
#include "core/table/catalog.h"
#include "server/flags.h"
#include "server/services/authenticator.h"
#include "server/services/rpc_server.h"

namespace rowcall {

// What a scrape reads, beyond the counts of traffic.
struct MetricSources {
  const ServerFlags& flags;
  const Catalog& catalog;
  const ClusterRouter& router;
  const Authenticator& authenticator;
  const MemoryBudget& memory;
  const Disk* disk;  // Null if no table is on one.
  const std::atomic<bool>& ready;
};

// Counts a server's traffic for Prometheus, by observing its services and its
// router. Labels come only from the models being served, never from what a
// caller typed. Thread-safe.
class Metrics : public ServiceObserver, public RouterObserver {
 public:
  // Unless `enabled`, it counts and exports nothing.
  static std::unique_ptr<Metrics> Create(bool enabled);

  // Serves /metrics on --metrics-listen until the result is destroyed. Call
  // once, before any lookup. The sources must outlive the result and lookups.
  virtual absl::StatusOr<std::shared_ptr<void>> Export(
      const MetricSources& sources) = 0;

  virtual void OnDiskRead(bool succeeded, std::chrono::nanoseconds latency) = 0;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_METRICS_METRICS_H_
