#ifndef ROWCALL_CORE_ENGINE_LOAD_MODELS_H_
#define ROWCALL_CORE_ENGINE_LOAD_MODELS_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/table/snapshot.h"

namespace rowcall {

// Loads a repository's models whole: every one, or only `model`. Each is at its
// newest version unless `version` is set, for which there must be one model.
absl::StatusOr<std::vector<std::shared_ptr<const Snapshot>>> LoadModels(
    const std::string& repository, const std::string& model = "",
    uint64_t version = 0);

// The error for a repository in which no model has a version.
absl::Status NoModels(const std::string& repository);

// How many threads an Engine loads with.
int LoadThreads();

}  // namespace rowcall

#endif  // ROWCALL_CORE_ENGINE_LOAD_MODELS_H_
