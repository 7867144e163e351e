// Reads one shard's rows of a version into memory, or to a server's disk.

#ifndef ROWCALL_CORE_REPOSITORY_LOADER_H_
#define ROWCALL_CORE_REPOSITORY_LOADER_H_

#include <cstdint>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/partition/partition.h"
#include "core/repository/repository.h"
#include "core/table/shard_builder.h"
#include "core/table/snapshot.h"

namespace rowcall {

struct LoadedVersion {
  // May be replaced with an equal one, such as its settled form.
  std::shared_ptr<const Snapshot> snapshot;
  // An id for each of `snapshot->tables`. Equal ids mean equal rows and, if the
  // rows are mapped, the same files.
  std::vector<std::string> table_ids;
  // While a copy of this lives, `prune` on the same file system keeps the
  // version. Letting go of the last one closes a file in the repository.
  std::shared_ptr<const void> pin;
};

// Loads a version with as little reading as possible, given the versions that
// are in memory. A table that is already held is shared, a table whose ancestor
// is held gets only the deltas that it lacks, and any other is read whole.
// Planning is separate from loading so that a server can reserve extra()
// between Create() and Load().
class LoadPlan {
 public:
  // Reads the version's JSON files and checks that the data files it needs are
  // all there. `held` are of the same model and placement; the plan keeps the
  // tables that it needs of them alive. Fails with NOT_FOUND or DATA_LOSS,
  // naming the file, if one is missing or damaged, which may pass once a copy
  // has finished. A table on `disk` starts with the rows that are cached for
  // the held version `serving`.
  static absl::StatusOr<std::unique_ptr<LoadPlan>> Create(
      const ModelPath& path, uint64_t version, const Placement& placement,
      std::span<const LoadedVersion> held = {},
      std::shared_ptr<Disk> disk = nullptr, uint64_t serving = 0);

  // The same for a whole model whose bases are mapped, not copied. Its deltas
  // are never absorbed, so a compaction is loaded anew to be rid of them.
  static absl::StatusOr<std::unique_ptr<LoadPlan>> CreateMapped(
      const ModelPath& path, uint64_t version,
      std::span<const LoadedVersion> held);

  virtual ~LoadPlan() = default;

  // An estimate of what Load() adds to what is held.
  virtual Footprint extra() const = 0;

  // Call once. Verifies every block that holds a row or a key. Uses the
  // calling thread and up to `threads - 1` more. Fails with CANCELLED soon
  // after a stop is requested.
  virtual absl::StatusOr<LoadedVersion> Load(
      int threads = 1, const std::stop_token& stop = {}) = 0;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_LOADER_H_
