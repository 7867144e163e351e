#ifndef ROWCALL_CORE_TABLE_CATALOG_H_
#define ROWCALL_CORE_TABLE_CATALOG_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/mutex.h"
#include "core/partition/partition.h"
#include "core/table/snapshot.h"
#include "rowcall/description.h"

namespace rowcall {

// What a server tells routers and peers about itself.
struct Report {
  std::string server_id;               // Random, and new at each start.
  std::optional<Placement> placement;  // A gateway has none.
  // Empty without a repository, or until it is read.
  std::string repository_id;
  bool ready = false;     // It has held the serving versions long enough.
  bool draining = false;  // It is about to stop: send work elsewhere.
  std::vector<ModelStatus> models;
  std::vector<std::shared_ptr<const ModelInfo>> versions;  // All that it holds.
};

// Connects the code that loads versions to the code that answers lookups. The
// loader publishes the snapshots that the server holds. The services find a
// snapshot for each call, and subscribe in order to send the server's Report to
// routers when it changes. Thread-safe.
class Catalog {
 public:
  struct Contents {
    std::string repository_id;
    bool ready = false;
    std::vector<ModelStatus> models;
    std::vector<std::shared_ptr<const Snapshot>> snapshots;
  };

  explicit Catalog(std::optional<Placement> placement);

  // Replaces everything. A snapshot that is left out gains no new readers.
  void Publish(Contents contents);
  void StartDraining();

  // Null if that version is not held.
  std::shared_ptr<const Snapshot> Find(std::string_view model,
                                       uint64_t version) const;

  // Returns a different object after each change, so comparing pointers detects
  // one.
  std::shared_ptr<const Report> report() const;

  // Has `listener` called after each change, on the thread that made it, until
  // the returned handle is destroyed.
  [[nodiscard]] std::shared_ptr<void> Subscribe(std::function<void()> listener);

 private:
  void Notify();

  mutable Mutex mutex_;
  std::shared_ptr<const Report> report_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::shared_ptr<const Snapshot>> snapshots_
      ABSL_GUARDED_BY(mutex_);

  Mutex listeners_mutex_;  // Held while they run.
  std::vector<const std::function<void()>*> listeners_
      ABSL_GUARDED_BY(listeners_mutex_);
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_TABLE_CATALOG_H_
