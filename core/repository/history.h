// Rollback, drop and compaction, which publish a version without new rows. All
// are safe to run alongside other writers.

#ifndef ROWCALL_CORE_REPOSITORY_HISTORY_H_
#define ROWCALL_CORE_REPOSITORY_HISTORY_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "core/repository/repository.h"

namespace rowcall {

// Publishes an earlier version again, even one from before a drop, without
// copying it. Returns the new number.
absl::StatusOr<uint64_t> Rollback(const ModelPath& path, uint64_t version);

// Retires the model. Its files stay until it is pruned. Returns the number that
// this used up.
absl::StatusOr<uint64_t> Drop(const ModelPath& path);

struct Compacted {
  uint64_t version = 0;                   // 0 if there was nothing to fold.
  std::map<std::string, int64_t> deltas;  // How many were folded, by table.
};

// Publishes the newest version again, with each table's deltas folded into a
// new base. Deltas that arrive meanwhile end up on top of it. Its memory is in
// proportion to the keys that the deltas touch.
absl::StatusOr<Compacted> Compact(const ModelPath& path,
                                  const Progress& progress = {});

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_HISTORY_H_
