#include "core/lookup/choose_version.h"

#include <algorithm>
#include <string_view>

#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall {
namespace {

std::string_view NameOf(const ServedModel& model) {
  return model.serving->name;
}

absl::StatusOr<const ServedModel*> ChooseModel(
    std::string_view name, std::span<const ServedModel> models) {
  if (name.empty() && models.size() == 1) return models.data();
  const auto model =
      std::ranges::find(models, name.empty() ? "default" : name, NameOf);
  if (model != models.end()) return &*model;
  if (!name.empty()) {
    return NotFound("model {} is not being served; the models are: {}",
                    Quote(name), ListNames(models, NameOf));
  }
  if (models.empty()) return Unavailable("no model is being served yet");
  return InvalidArgument("name one of the models: {}",
                         ListNames(models, NameOf));
}

}  // namespace

absl::StatusOr<std::shared_ptr<const ModelInfo>> ChooseVersion(
    const Request& request, std::span<const ServedModel> models) {
  ASSIGN_OR_RETURN(const ServedModel* model,
                   ChooseModel(request.model, models));
  const ModelInfo& serving = *model->serving;
  if (request.version != 0 && request.version < request.min_version) {
    return InvalidArgument("version {} is below min_version {}",
                           request.version, request.min_version);
  }
  if (const uint64_t least = std::max(request.version, request.min_version);
      least > serving.version) {
    return Unavailable(
        "model {} is at version {}, and version {} is not being served yet",
        Quote(serving.name), serving.version, least);
  }
  if (request.version == 0 || request.version == serving.version)
    return model->serving;
  for (const auto& older : model->older) {
    if (older->version == request.version) return older;
  }
  return FailedPrecondition(
      "version {} of model {} is no longer held; version {} is being served",
      request.version, Quote(serving.name), serving.version);
}

}  // namespace rowcall
