#include "core/repository/repository.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/repository/model_folder.h"
#include "core/repository/validate.h"

namespace rowcall {

absl::StatusOr<std::string> ReadRepositoryId(const std::string& repository) {
  const absl::StatusOr<File> file =
      File::Open(fmt::format("{}/{}", repository, kRepositoryFile));
  if (absl::IsNotFound(file.status())) {
    return NotFound(
        "{} is not a repository: it has no {}, which `rowcall publish` makes",
        Quote(repository), kRepositoryFile);
  }
  RETURN_IF_ERROR(file.status());
  ASSIGN_OR_RETURN(const std::string text, file->ReadText());
  return Annotated(ParseRepositoryId(text), Quote(file->path()));
}

absl::StatusOr<std::vector<std::string>> ListModels(
    const std::string& repository) {
  ASSIGN_OR_RETURN(std::vector<std::string> names, ListFolder(repository));
  std::erase_if(names, [&](const std::string& name) {
    if (!CheckModelName(name).ok()) return true;
    // The slash follows a link: a model may live on a volume of its own. One
    // that cannot be looked at stays, so that it does not seem to be gone.
    const auto type = TypeOf(fmt::format("{}/{}/", repository, name));
    return type.ok() && *type != EntryType::kFolder;
  });
  std::ranges::sort(names);
  return names;
}

absl::StatusOr<VersionList> ListVersions(const ModelPath& path, uint64_t above,
                                         size_t limit) {
  ASSIGN_OR_RETURN(const ModelFolder folder, ModelFolder::At(path));
  return folder.ListVersions(above, limit);
}

absl::StatusOr<VersionInfo> ReadVersion(const ModelPath& path,
                                        uint64_t version) {
  ASSIGN_OR_RETURN(const ModelFolder folder, ModelFolder::At(path));
  ASSIGN_OR_RETURN(const Manifest manifest, folder.ReadManifest(version));
  return VersionInfo{manifest.Describe(path.model), manifest.kind,
                     manifest.same_as};
}

}  // namespace rowcall
