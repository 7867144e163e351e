#ifndef ROWCALL_SERVER_VERSIONS_LOAD_JOB_H_
#define ROWCALL_SERVER_VERSIONS_LOAD_JOB_H_

#include <cstdint>
#include <future>
#include <memory>
#include <string>

#include "core/partition/partition.h"
#include "core/repository/loader.h"
#include "core/repository/repository.h"
#include "server/versions/doorbell.h"
#include "server/versions/file_thread.h"
#include "server/versions/policy.h"
#include "server/versions/resident_versions.h"

namespace rowcall {

// Reserves room for one version and loads it, on a thread of its own, so that
// the VersionManager never waits for the file system. When the bell rings,
// check IsDone() and then call TakeResult(). Not thread-safe.
class LoadJob {
 public:
  struct Options {
    ModelPath path;
    std::string repository_id;
    uint64_t version = 0;
    uint64_t serving = 0;
    Placement placement;
    int threads = 1;
    bool background = false;  // Whether a large load should yield to lookups.
  };

  struct Result {
    policy::Outcome outcome;
    // Set if the load succeeded. Its memory then stays reserved.
    LoadedVersion version;
    int64_t bytes = 0;  // The memory and disk that it was expected to add.
  };

  // Rings `bell` when done.
  LoadJob(Options options, std::shared_ptr<ResidentVersions> resident,
          std::shared_ptr<Doorbell> bell);

  void Cancel() { thread_.RequestStop(); }
  bool IsDone() const;
  Result TakeResult() { return result_.get(); }

 private:
  std::promise<Result> promise_;  // Until the thread takes it.
  std::future<Result> result_ = promise_.get_future();
  FileThread thread_;
};

// A smaller load ends too soon to disturb lookups, so it keeps its priority and
// is logged only for debugging.
inline constexpr int64_t kLargeLoadBytes = int64_t{32} << 20;

}  // namespace rowcall

#endif  // ROWCALL_SERVER_VERSIONS_LOAD_JOB_H_
