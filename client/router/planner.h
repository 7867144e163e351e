#ifndef ROWCALL_CLIENT_ROUTER_PLANNER_H_
#define ROWCALL_CLIENT_ROUTER_PLANNER_H_

#include <atomic>

#include "absl/status/status.h"
#include "client/router/cluster_view.h"
#include "client/router/running_lookup.h"
#include "core/table/catalog.h"
#include "rowcall/router.h"

namespace rowcall {

// Turns a lookup's request into calls, on one view of the cluster, and reserves
// memory for each step before taking it. This is the work that a lane does
// without its lock, while the lookup is in kPlanning. Thread-safe.
class Planner {
 public:
  // `local` is the embedding server's own shard, or null.
  Planner(const Router::Options& options, const Catalog* local)
      : options_(options), local_(local) {}

  // Picks the version and checks the request. This is always quick.
  absl::Status Check(RunningLookup& lookup, const ClusterView& view) const;

  // Splits the ids into the local call and the remote ones.
  absl::Status MakeCalls(RunningLookup& lookup, const ClusterView& view);

 private:
  int PreferredShard(const ClusterView& view);

  const Router::Options& options_;
  const Catalog* const local_;
  std::atomic<unsigned> turn_{0};
};

}  // namespace rowcall

#endif  // ROWCALL_CLIENT_ROUTER_PLANNER_H_
