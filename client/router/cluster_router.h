#ifndef ROWCALL_CLIENT_ROUTER_CLUSTER_ROUTER_H_
#define ROWCALL_CLIENT_ROUTER_CLUSTER_ROUTER_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/router/cluster_view.h"
#include "client/router/observer.h"
#include "core/base/memory_budget.h"
#include "core/base/spare_cores.h"
#include "core/table/catalog.h"
#include "core/usage/id_sampler.h"
#include "rowcall/router.h"

namespace rowcall {

class BlockReader;
class ScanPool;

// The Router, with what Rowcall's own programs need beyond its public API.
class ClusterRouter : public Router {
 public:
  // What these point to must outlive the router.
  struct Extras {
    // The embedding server's own shard, read with no network hop.
    Catalog* local = nullptr;
    std::string local_address;
    SpareCores* cores = nullptr;  // Help to read it.
    BlockReader* disk = nullptr;  // For its tables on disk.
    ScanPool* scans = nullptr;    // For top-k.
    RouterObserver* observer = nullptr;
    // Called when PeerReports() may have changed, on any thread.
    std::function<void()> on_reports;
    bool samples_ids = true;
    // Where it puts them. By default it sends them to its servers in turn.
    IdSampler* sampler = nullptr;
  };

  // Returns at once and finds the servers in the background.
  static absl::StatusOr<std::unique_ptr<ClusterRouter>> Start(Options options,
                                                              Extras extras);

  // As Router::Connect().
  static absl::StatusOr<std::unique_ptr<ClusterRouter>> Connect(Options options,
                                                                Extras extras);

  // As LookupAsync(), but adds what the lookup takes to `memory`, in place of
  // the router's own bound. When `done` runs, only the results are left of it.
  virtual void LookupWithin(Reservation& memory, Request request,
                            Callback done) = 0;

  virtual std::shared_ptr<const ClusterView> view() const = 0;

  // OK if every shard has a server that holds every model's serving version.
  virtual absl::Status CheckCluster() const = 0;

  // The latest reports of the other reachable shard servers of this cluster. A
  // server's report goes when its stream breaks or has been silent for 3 s.
  virtual std::vector<std::shared_ptr<const Report>> PeerReports() const = 0;

  // Whether every target has either answered or failed at least once.
  virtual bool HasTriedAllTargets() const = 0;

  // The version that a request for `model` would read; null if there is none.
  virtual std::shared_ptr<const ModelInfo> ServingModel(
      std::string_view model) const = 0;
};

}  // namespace rowcall

#endif  // ROWCALL_CLIENT_ROUTER_CLUSTER_ROUTER_H_
