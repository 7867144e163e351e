#ifndef ROWCALL_CORE_ENGINE_LOCAL_ENGINE_H_
#define ROWCALL_CORE_ENGINE_LOCAL_ENGINE_H_

#include <memory>
#include <vector>

#include "core/table/snapshot.h"
#include "rowcall/description.h"
#include "rowcall/engine.h"

namespace rowcall {

// An Engine over one snapshot for each model, loaded with the default
// Placement.
std::unique_ptr<Engine> MakeEngine(
    std::vector<std::shared_ptr<const Snapshot>> snapshots,
    const Limits& limits = {});

}  // namespace rowcall

#endif  // ROWCALL_CORE_ENGINE_LOCAL_ENGINE_H_
