#ifndef ROWCALL_SERVER_VERSIONS_MANAGER_H_
#define ROWCALL_SERVER_VERSIONS_MANAGER_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/base/memory_budget.h"
#include "core/partition/partition.h"
#include "core/table/catalog.h"
#include "server/options.h"

namespace rowcall {

// Keeps a catalog in step with a repository and with the cluster's other
// servers. A repository that is missing, empty or unreadable is logged and
// waited for. Thread-safe.
class VersionManager {
 public:
  // ClusterRouter's PeerReports() and HasTriedAllTargets().
  struct Peers {
    std::function<std::vector<std::shared_ptr<const Report>>()> reports;
    std::function<bool()> all_tried;
  };

  // Does nothing until Start(). `catalog` must outlive the manager. It
  // keeps `memory` told of what the tables take.
  static std::unique_ptr<VersionManager> Create(
      std::string directory, const Placement& placement,
      const VersionOptions& options, Catalog& catalog,
      std::shared_ptr<MemoryBudget> memory);

  // Stops first.
  virtual ~VersionManager() = default;

  // Returns at once. The catalog's report says when the server is ready.
  virtual void Start(Peers peers) = 0;

  // Says that the peers' reports may have changed. Quick, and safe under any
  // lock, before Start() and after Stop().
  virtual void Wake() = 0;

  // After this the catalog stays as it is and `peers` is not called. Does not
  // wait for a file system that hangs.
  virtual void Stop() = 0;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_VERSIONS_MANAGER_H_
