#ifndef ROWCALL_CORE_LOOKUP_CHOOSE_VERSION_H_
#define ROWCALL_CORE_LOOKUP_CHOOSE_VERSION_H_

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "rowcall/description.h"
#include "rowcall/lookup.h"

namespace rowcall {

// The versions of one model that a request may read.
struct ServedModel {
  std::shared_ptr<const ModelInfo> serving;
  std::vector<std::shared_ptr<const ModelInfo>> older;  // Those still held.
};

// The version that `request` reads. A request that names no model means the
// only one or else "default", so that adding a canary breaks no caller.
absl::StatusOr<std::shared_ptr<const ModelInfo>> ChooseVersion(
    const Request& request, std::span<const ServedModel> models);

}  // namespace rowcall

#endif  // ROWCALL_CORE_LOOKUP_CHOOSE_VERSION_H_
