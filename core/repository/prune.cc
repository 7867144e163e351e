#include "core/repository/prune.h"

#include <ranges>

#include "core/base/status.h"
#include "core/repository/draft.h"
#include "core/repository/verify.h"

namespace rowcall {
namespace {

// A missing or damaged file, rather than one that could not be looked at.
bool IsBroken(const absl::Status& status) {
  return absl::IsNotFound(status) || absl::IsDataLoss(status);
}

// The number below which versions go. A damaged version does not count as
// kept: servers refuse it, and go on needing the one before.
absl::StatusOr<uint64_t> FindCutoff(const ModelFolder& folder,
                                    const VersionList& list, int keep) {
  Verifier verifier(folder);
  std::vector<uint64_t> full;
  for (const uint64_t version : std::views::reverse(list.versions)) {
    const absl::StatusOr<Manifest> manifest = folder.ReadManifest(version);
    if (IsBroken(manifest.status())) continue;
    RETURN_IF_ERROR(manifest.status());
    if (manifest->kind == VersionKind::kDelta) continue;
    full.push_back(version);
    if (std::ssize(full) < keep) continue;
    // Reading every row is worth it only if a version is about to go.
    if (version == list.versions.front()) return version;
    std::erase_if(full,
                  [&](uint64_t kept) { return !verifier.Verify(kept).ok(); });
    if (std::ssize(full) == keep) return version;
  }
  return list.dropped_at;
}

// One run of Prune(). Versions share files, so it marks those that a kept
// version needs before it deletes any.
class Pruner {
 public:
  Pruner(const ModelFolder& folder, uint64_t cutoff,
         const std::set<uint64_t>& in_use)
      : folder_(folder), cutoff_(cutoff), in_use_(in_use) {}

  absl::StatusOr<Pruned> Run() {
    // Most of the reading is done first, so as not to hold up publishers.
    RETURN_IF_ERROR(MarkRecent());
    std::vector<uint64_t> old;
    {
      ASSIGN_OR_RETURN(const File lock, LockModel(folder_));
      ASSIGN_OR_RETURN(result_.bytes_freed, RemoveAbandonedDrafts(folder_));
      RETURN_IF_ERROR(MarkRecent());
      ASSIGN_OR_RETURN(old, folder_.ListNumbers());
      std::erase_if(old, [&](uint64_t number) { return number >= cutoff_; });
      for (const uint64_t number : old) RETURN_IF_ERROR(Retire(number));
    }
    // No later version can come to need what no manifest leads to now.
    for (const uint64_t number : old) RETURN_IF_ERROR(Sweep(number));
    return result_;
  }

 private:
  absl::Status MarkRecent() {
    ASSIGN_OR_RETURN(const auto numbers, folder_.ListNumbers());
    for (const uint64_t number : numbers) {
      if (number >= cutoff_) RETURN_IF_ERROR(Mark(number));
    }
    return absl::OkStatus();
  }

  // Notes every file that the version needs, as far as it can be read.
  absl::Status Mark(uint64_t version) {
    if (!needed_.insert({version, std::string(kManifestFile)}).second) {
      return absl::OkStatus();
    }
    const absl::StatusOr<Manifest> manifest = folder_.ReadManifest(version);
    if (IsBroken(manifest.status())) return absl::OkStatus();
    RETURN_IF_ERROR(manifest.status());
    for (const auto& [name, table] : manifest->tables) {
      std::optional<LayerLink> link = table.layer;
      while (link && followed_.emplace(link->file, link->checksum).second) {
        needed_.insert(link->file);
        const auto layer = folder_.ReadLayer(table.info, *link);
        if (IsBroken(layer.status())) break;
        RETURN_IF_ERROR(layer.status());
        for (const Part* part : layer->AllParts()) needed_.insert(part->file);
        link = layer->parent;
      }
    }
    return absl::OkStatus();
  }

  // Removes an old version's manifest unless it is in use.
  absl::Status Retire(uint64_t number) {
    // A drop's mark must outlast the versions that it retires.
    if (!result_.in_use.empty()) {
      needed_.insert({number, std::string(kDroppedFile)});
    }
    ASSIGN_OR_RETURN(const bool exists, folder_.Has(number, kManifestFile));
    if (!exists) return absl::OkStatus();
    const std::string path = folder_.PathOf(number, kManifestFile);
    const absl::StatusOr<File> file = File::OpenToLock(path, /*create=*/false);
    bool free = !in_use_.contains(number);
    if (free && !IsBroken(file.status())) {
      RETURN_IF_ERROR(file.status());
      ASSIGN_OR_RETURN(free, file->TryLock(/*exclusive=*/true));
    }
    if (!free) {
      result_.in_use.push_back(number);
      return Mark(number);
    }
    result_.removed.push_back(number);
    return Remove(path);
  }

  absl::Status Sweep(uint64_t number) {
    const std::string path = folder_.PathOf(number);
    ASSIGN_OR_RETURN(const EntryType type, TypeOf(path));
    if (type != EntryType::kFolder) return absl::OkStatus();
    const auto names = ListFolder(path);
    // Another prune may be ahead of this one.
    if (absl::IsNotFound(names.status())) return absl::OkStatus();
    RETURN_IF_ERROR(names.status());
    bool empty = true;
    for (const std::string& name : *names) {
      if (needed_.contains({number, name})) {
        empty = false;
      } else {
        RETURN_IF_ERROR(Remove(folder_.PathOf(number, name)));
      }
    }
    return empty ? Remove(path) : absl::OkStatus();
  }

  absl::Status Remove(const std::string& path) {
    ASSIGN_OR_RETURN(const int64_t bytes, RemoveAll(path));
    result_.bytes_freed += bytes;
    return absl::OkStatus();
  }

  const ModelFolder& folder_;
  const uint64_t cutoff_;
  const std::set<uint64_t>& in_use_;
  std::set<FileName> needed_;
  std::set<std::pair<FileName, std::string>> followed_;  // With the checksum.
  Pruned result_;
};

}  // namespace

absl::StatusOr<Pruned> Prune(const ModelPath& path, int keep,
                             const std::set<uint64_t>& in_use) {
  ASSIGN_OR_RETURN(const ModelFolder folder, ModelFolder::At(path));
  if (keep < 1) {
    return InvalidArgument(
        "at least one version must be kept; use `rowcall drop` to retire a "
        "model");
  }
  // Numbered folders elsewhere are somebody's own.
  RETURN_IF_ERROR(ReadRepositoryId(path.repository).status());
  ASSIGN_OR_RETURN(const EntryType type, TypeOf(folder.path()));
  if (type == EntryType::kMissing) return NoSuchModel(path);
  ASSIGN_OR_RETURN(const VersionList list, folder.ListVersions());
  ASSIGN_OR_RETURN(const uint64_t cutoff, FindCutoff(folder, list, keep));
  return Pruner(folder, cutoff, in_use).Run();
}

}  // namespace rowcall
