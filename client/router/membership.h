#ifndef ROWCALL_CLIENT_ROUTER_MEMBERSHIP_H_
#define ROWCALL_CLIENT_ROUTER_MEMBERSHIP_H_

#include <condition_variable>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/router/cluster_view.h"
#include "core/base/clock.h"
#include "core/base/mutex.h"
#include "core/table/catalog.h"

namespace rowcall {

// Keeps a router's view of its cluster current. The Resolver, one lane and the
// local Catalog tell it what they learn; each change makes a new ClusterView,
// which lookups read with no lock held. Thread-safe.
class Membership {
 public:
  // `local` may be null. `on_reports`, if set, hears of changes to the others.
  Membership(const std::vector<std::string>& targets, Catalog* local,
             const std::string& local_address,
             std::function<void()> on_reports);

  std::shared_ptr<const ClusterView> view() const;

  // Waits for a view other than `seen`, but not past `deadline`.
  std::shared_ptr<const ClusterView> NextView(const ClusterView& seen,
                                              Clock::time_point deadline) const;

  // Replaces the members of one target.
  void SetEndpoints(const std::string& target,
                    const std::vector<Endpoint>& endpoints);

  // Records a server's report, or why there is none.
  void Hear(const std::string& address,
            absl::StatusOr<std::shared_ptr<const Report>> news,
            std::string_view transport);

 private:
  // Applies `edit` to the members, and returns whether it changed any.
  bool Update(const std::function<bool(std::vector<Member>&)>& edit);

  const std::function<void()> on_reports_;
  mutable Mutex mutex_;
  mutable std::condition_variable changed_;
  std::shared_ptr<const ClusterView> view_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<void> subscription_;
};

}  // namespace rowcall

#endif  // ROWCALL_CLIENT_ROUTER_MEMBERSHIP_H_
