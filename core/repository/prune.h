#ifndef ROWCALL_CORE_REPOSITORY_PRUNE_H_
#define ROWCALL_CORE_REPOSITORY_PRUNE_H_

#include <cstdint>
#include <set>
#include <vector>

#include "absl/status/statusor.h"
#include "core/repository/repository.h"

namespace rowcall {

struct Pruned {
  std::vector<uint64_t> removed;  // Versions, ascending.
  std::vector<uint64_t> in_use;   // Those that were old enough, but stay.
  int64_t bytes_freed = 0;
};

// Removes the versions before the newest `keep` that are sound and not deltas,
// and those from before a drop. Keeps any that is `in_use` or that a reader has
// pinned, and every file that a remaining version needs. Safe beside readers
// and writers, and if killed.
absl::StatusOr<Pruned> Prune(const ModelPath& path, int keep,
                             const std::set<uint64_t>& in_use = {});

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_PRUNE_H_
