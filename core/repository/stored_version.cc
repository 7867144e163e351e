#include "core/repository/stored_version.h"

#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/repository/draft.h"

namespace rowcall {

absl::StatusOr<StoredVersion> StoredVersion::Open(const ModelPath& path,
                                                  uint64_t version) {
  ASSIGN_OR_RETURN(ModelFolder folder, ModelFolder::At(path));
  ASSIGN_OR_RETURN(const auto numbers, folder.ListNumbers());
  if (numbers.empty()) return NoSuchModel(path);
  File pin;
  absl::StatusOr<Manifest> manifest = version == 0
                                          ? ReadNewest(path, &pin)
                                          : folder.ReadManifest(version, &pin);
  if (version != 0 && absl::IsNotFound(manifest.status())) {
    return NotFound("{}; `rowcall versions` lists those it has",
                    Message(manifest.status()));
  }
  RETURN_IF_ERROR(manifest.status());
  return StoredVersion{std::move(folder), *std::move(manifest), std::move(pin)};
}

absl::StatusOr<StoredTable> StoredVersion::Find(
    const std::string& table) const {
  const auto found = manifest.tables.find(table);
  if (found != manifest.tables.end()) return found->second;
  return NotFound(
      "version {} has no table {}; it has {}", manifest.version, Quote(table),
      ListNames(manifest.Describe(folder.name()).tables, &TableInfo::name));
}

}  // namespace rowcall
