#ifndef ROWCALL_CORE_ENGINE_LOCAL_ENGINE_H_
#define ROWCALL_CORE_ENGINE_LOCAL_ENGINE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/table/snapshot.h"
#include "rowcall/description.h"
#include "rowcall/engine.h"

namespace rowcall {

// The versions of one model that an Engine has, loaded with the default
// Placement.
struct HeldModel {
  // Ascending. The last is the one being served.
  std::vector<std::shared_ptr<const Snapshot>> snapshots;
  std::map<uint64_t, std::string> refused;  // The reason, by version.
  absl::Status failure;                     // An error here is every lookup's.
};

// `problem` is for Describe() to show.
std::unique_ptr<Engine> MakeEngine(std::vector<HeldModel> models,
                                   const Limits& limits, std::string problem);

// An Engine over one snapshot for each model.
std::unique_ptr<Engine> MakeEngine(
    std::vector<std::shared_ptr<const Snapshot>> snapshots,
    const Limits& limits = {});

}  // namespace rowcall

#endif  // ROWCALL_CORE_ENGINE_LOCAL_ENGINE_H_
