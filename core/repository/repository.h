// Finds what a repository holds. docs/reference/repository-format.md has the
// format.

#ifndef ROWCALL_CORE_REPOSITORY_REPOSITORY_H_
#define ROWCALL_CORE_REPOSITORY_REPOSITORY_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "rowcall/description.h"

namespace rowcall {

// Where a model's versions are. Every function that takes one checks the name,
// touches the file system (which may hang) and is thread-safe.
struct ModelPath {
  std::string repository;
  std::string model = "default";
};

// The repository's UUID. NOT_FOUND until the first publish has made it.
absl::StatusOr<std::string> ReadRepositoryId(const std::string& repository);

// Sorted. Some may have no versions, yet or any more.
absl::StatusOr<std::vector<std::string>> ListModels(
    const std::string& repository);

struct VersionList {
  // Those with a manifest, ascending. Their other files may be yet to come.
  std::vector<uint64_t> versions;
  // If not 0, the model was dropped at this number, which retires all below.
  uint64_t dropped_at = 0;
  // The highest number in use, even at or below `above`.
  uint64_t highest = 0;
};

// Reads one folder, and looks into those of numbers higher than `above` until
// it has found the newest `limit`. A model without a folder has no versions.
absl::StatusOr<VersionList> ListVersions(const ModelPath& path,
                                         uint64_t above = 0,
                                         size_t limit = SIZE_MAX);

enum class VersionKind : uint8_t { kFull, kDelta, kRollback, kCompaction };

// "full", "delta", "rollback" or "compaction".
std::string_view Name(VersionKind kind);

struct VersionInfo {
  ModelInfo model;
  VersionKind kind = VersionKind::kFull;
  // The version whose rows a rollback or a compaction repeats.
  uint64_t same_as = 0;
};

// Reads and checks one manifest. NOT_FOUND if it is missing, DATA_LOSS if it is
// damaged, and FAILED_PRECONDITION if it needs a later release.
absl::StatusOr<VersionInfo> ReadVersion(const ModelPath& path,
                                        uint64_t version);

// A writer calls this often, on its own thread, with the number of a table's
// rows that it has written. Returning an error abandons the new version and
// removes its files.
using Progress = std::function<absl::Status(std::string_view table,
                                            int64_t done, int64_t total)>;

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_REPOSITORY_H_
