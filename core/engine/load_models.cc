#include "core/engine/load_models.h"

#include <algorithm>
#include <functional>
#include <thread>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/repository/loader.h"
#include "core/repository/stored_version.h"

namespace rowcall {
namespace {

absl::StatusOr<std::vector<std::string>> ModelsWithVersions(
    const std::string& repository) {
  ASSIGN_OR_RETURN(const auto all, ListModels(repository));
  std::vector<std::string> models;
  for (const std::string& model : all) {
    ASSIGN_OR_RETURN(const VersionList list,
                     ListVersions({repository, model}, 0, 1));
    if (!list.versions.empty()) models.push_back(model);
  }
  if (!models.empty()) return models;
  return NoModels(repository);
}

}  // namespace

absl::Status NoModels(const std::string& repository) {
  return NotFound("{} has no models; add one with `rowcall publish`",
                  Quote(repository));
}

int LoadThreads() {
  constexpr unsigned kMost = 8;
  return static_cast<int>(std::min(std::thread::hardware_concurrency(), kMost));
}

absl::StatusOr<std::vector<std::shared_ptr<const Snapshot>>> LoadModels(
    const std::string& repository, const std::string& model, uint64_t version) {
  RETURN_IF_ERROR(ReadRepositoryId(repository).status());
  std::vector<std::string> models = {model};
  if (model.empty()) {
    ASSIGN_OR_RETURN(models, ModelsWithVersions(repository));
  }
  if (version != 0 && models.size() > 1) {
    return InvalidArgument("name the model that has version {}: one of {}",
                           version, ListNames(models, std::identity()));
  }
  std::vector<std::shared_ptr<const Snapshot>> snapshots;
  for (const std::string& name : models) {
    const ModelPath path = {repository, name};
    ASSIGN_OR_RETURN(const auto stored, StoredVersion::Open(path, version));
    ASSIGN_OR_RETURN(
        const auto plan,
        LoadPlan::Create(path, stored.manifest.version, Placement()));
    ASSIGN_OR_RETURN(LoadedVersion loaded, plan->Load(LoadThreads()));
    snapshots.push_back(std::move(loaded.snapshot));
  }
  return snapshots;
}

}  // namespace rowcall
