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

// Keeps a server's Catalog in step with a repository and with the cluster's
// other servers. It polls the repository, asks policy::Decide() which versions
// to load, serve and free, and carries that out on threads of its own. If the
// repository is missing, empty or unreadable, it logs that and waits.
// Thread-safe.
class VersionManager {
 public:
  // ClusterRouter's PeerReports() and HasTriedAllTargets().
  struct Peers {
    std::function<std::vector<std::shared_ptr<const Report>>()> reports;
    std::function<bool()> all_tried;
  };

  // Does nothing until Start(). `catalog` must outlive the manager. It reports
  // the size of the tables to `memory`. `disk` may be null.
  static std::unique_ptr<VersionManager> Create(
      std::string directory, const Placement& placement,
      const VersionOptions& options, Catalog& catalog,
      std::shared_ptr<MemoryBudget> memory, std::shared_ptr<Disk> disk);

  // Calls Stop().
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
