#include "core/repository/model_folder.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <utility>

#include "core/base/advice.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/repository/validate.h"

namespace rowcall {
namespace {

// 0 unless `name` is a version's.
uint64_t ParseNumber(const std::string& name) {
  constexpr size_t kLongest = 18;  // Leaves room to count on.
  uint64_t number = 0;
  std::from_chars(name.data(), name.data() + name.size(), number);
  return name.size() <= kLongest && std::to_string(number) == name ? number : 0;
}

}  // namespace

absl::StatusOr<ModelFolder> ModelFolder::At(const ModelPath& path) {
  if (path.repository.empty()) {
    return InvalidArgument("the repository's path is empty");
  }
  // A file system would take "s3://bucket" for the folder "s3:".
  if (const size_t end = path.repository.find_first_not_of(
          "abcdefghijklmnopqrstuvwxyz0123456789+");
      end > 1 && end != std::string::npos &&
      path.repository.compare(end, 2, ":/") == 0) {
    return InvalidArgument(
        "{} is a URL, and a repository is a folder; use one, and copy it to or "
        "from there",
        Quote(path.repository));
  }
  RETURN_IF_ERROR(CheckModelName(path.model));
  const char* slash = path.repository.ends_with('/') ? "" : "/";
  return ModelFolder(path.model, path.repository + slash + path.model);
}

std::string ModelFolder::PathOf(uint64_t version) const {
  return fmt::format("{}/{}", path_, version);
}

std::string ModelFolder::PathOf(uint64_t version, std::string_view file) const {
  return fmt::format("{}/{}/{}", path_, version, file);
}

absl::StatusOr<std::vector<uint64_t>> ModelFolder::ListNumbers() const {
  std::vector<uint64_t> numbers;
  const auto names = ListFolder(path_);
  if (absl::IsNotFound(names.status())) return numbers;
  RETURN_IF_ERROR(names.status());
  for (const std::string& name : *names) {
    if (const uint64_t number = ParseNumber(name)) numbers.push_back(number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

absl::StatusOr<VersionList> ModelFolder::ListVersions(uint64_t above,
                                                      size_t limit) const {
  ASSIGN_OR_RETURN(const std::vector<uint64_t> numbers, ListNumbers());
  VersionList list = {.highest = numbers.empty() ? 0 : numbers.back()};
  for (auto number = numbers.rbegin(); number != numbers.rend(); ++number) {
    if (*number <= above || list.versions.size() >= limit) break;
    ASSIGN_OR_RETURN(const bool published, Has(*number, kManifestFile));
    if (published) {
      list.versions.push_back(*number);
      continue;
    }
    ASSIGN_OR_RETURN(const bool dropped, Has(*number, kDroppedFile));
    if (dropped) {
      list.dropped_at = *number;
      break;
    }
  }
  std::ranges::reverse(list.versions);
  return list;
}

absl::StatusOr<bool> ModelFolder::Has(uint64_t version,
                                      std::string_view file) const {
  ASSIGN_OR_RETURN(const EntryType folder, TypeOf(PathOf(version)));
  if (folder != EntryType::kFolder) return false;
  ASSIGN_OR_RETURN(const EntryType type, TypeOf(PathOf(version, file)));
  return type != EntryType::kMissing;
}

absl::StatusOr<File> ModelFolder::Open(const FileName& file) const {
  ASSIGN_OR_RETURN(const EntryType folder, TypeOf(PathOf(file.version)));
  if (folder == EntryType::kLink) {
    return DataLoss("{} is a symbolic link; put the folder itself there",
                    Quote(PathOf(file.version)));
  }
  return File::Open(PathOf(file.version, file.name));
}

absl::StatusOr<Manifest> ModelFolder::ReadManifest(uint64_t version,
                                                   File* pin) const {
  absl::StatusOr<File> file = Open({version, std::string(kManifestFile)});
  // A file system without locks cannot pin, but can still be read.
  const bool pruned =
      file.ok() && pin != nullptr &&
      (!file->TryLock(/*exclusive=*/false).value_or(true) || file->IsDeleted());
  if (pruned || absl::IsNotFound(file.status())) {
    return NotFound("model {} has no version {}", Quote(name_), version);
  }
  RETURN_IF_ERROR(file.status());
  ASSIGN_OR_RETURN(const std::string text, file->ReadText());
  absl::StatusOr<Manifest> manifest = ParseManifest(text, version);
  if (!manifest.ok()) return Annotate(manifest.status(), Quote(file->path()));
  if (pin != nullptr) *pin = *std::move(file);
  return manifest;
}

absl::StatusOr<Layer> ModelFolder::ReadLayer(const TableInfo& table,
                                             const LayerLink& link) const {
  ASSIGN_OR_RETURN(const File file, Open(link.file));
  ASSIGN_OR_RETURN(const std::string text, file.ReadText());
  return Annotated(ParseLayer(text, table, link), Quote(file.path()));
}

absl::StatusOr<Chain> ModelFolder::ReadChain(
    const TableInfo& table, LayerLink link,
    const std::function<bool(const LayerLink&)>& stop_at) const {
  Chain chain;
  std::set<FileName> seen;
  while (!stop_at || !stop_at(link)) {
    if (!seen.insert(link.file).second) {
      return DataLoss("{} is its own ancestor",
                      Quote(PathOf(link.file.version, link.file.name)));
    }
    ASSIGN_OR_RETURN(Layer layer, ReadLayer(table, link));
    chain.push_back({link, std::move(layer)});
    if (!chain.back().layer.parent) break;
    link = *chain.back().layer.parent;
  }
  return chain;
}

absl::StatusOr<File> ModelFolder::OpenPart(const Part& part) const {
  ASSIGN_OR_RETURN(File file, Open(part.file));
  if (file.size() == part.size) return file;
  return DataLoss("{} has {} bytes and not {}, so it is damaged or half copied",
                  Quote(file.path()), file.size(), part.size);
}

absl::Status ModelFolder::CheckParts(const Layer& layer) const {
  for (const Part* part : layer.AllParts()) {
    RETURN_IF_ERROR(OpenPart(*part).status());
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> ModelFolder::Map(const Part& part,
                                        const ByteRange& extent) const {
  ASSIGN_OR_RETURN(const File file, OpenPart(part));
  ASSIGN_OR_RETURN(const Tensor bytes, Tensor::MapFile(file.path()));
  return bytes.Slice(0, extent.offset, extent.offset + extent.size);
}

absl::Status ModelFolder::CheckFiles(const StoredTable& table) const {
  ASSIGN_OR_RETURN(const Chain chain, ReadChain(table.info, table.layer));
  for (const LinkedLayer& step : chain) RETURN_IF_ERROR(CheckParts(step.layer));
  return absl::OkStatus();
}

absl::Status NoSuchModel(const ModelPath& path) {
  RETURN_IF_ERROR(ReadRepositoryId(path.repository).status());
  ASSIGN_OR_RETURN(const auto models, ListModels(path.repository));
  std::string others;
  for (const std::string& model : models) {
    const auto list = ListVersions({path.repository, model}, 0, 1);
    if (!list.ok() || list->versions.empty()) continue;
    others +=
        (others.empty() ? Advise(&Wording::choose_model) : ", ") + Quote(model);
  }
  return NotFound("{} has no versions of model {}{}", Quote(path.repository),
                  Quote(path.model), others);
}

}  // namespace rowcall
