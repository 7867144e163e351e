#include "core/repository/draft.h"

#include <cstdio>
#include <random>

#include "absl/time/clock.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/repository/checksum.h"
#include "core/repository/validate.h"

namespace rowcall {
namespace {

constexpr std::string_view kDraftPrefix = ".staging-";

std::string LockPath(const std::string& folder) { return folder + "/.lock"; }

absl::StatusOr<File> LockFolder(const std::string& folder) {
  ASSIGN_OR_RETURN(File lock,
                   File::OpenToLock(LockPath(folder), /*create=*/true));
  RETURN_IF_ERROR(lock.Lock());
  return lock;
}

std::string RandomUuid() {
  std::random_device random;
  return fmt::format("{:08x}-{:04x}-4{:03x}-{:04x}-{:04x}{:08x}", random(),
                     random() & 0xffff, random() & 0xfff,
                     (random() & 0x3fff) | 0x8000, random() & 0xffff, random());
}

absl::Status Rename(const std::string& from, const std::string& to) {
  const std::string context = "cannot create " + Quote(to);
  return std::rename(from.c_str(), to.c_str()) == 0 ? absl::OkStatus()
                                                    : ErrnoError(context);
}

absl::Status CreateRepository(const std::string& repository) {
  absl::Status found = ReadRepositoryId(repository).status();
  if (!absl::IsNotFound(found)) return found;
  RETURN_IF_ERROR(CreateFolder(repository));
  ASSIGN_OR_RETURN(const File lock, LockFolder(repository));
  found = ReadRepositoryId(repository).status();
  if (!absl::IsNotFound(found)) return found;

  const std::string draft = fmt::format("{}/.{}", repository, kRepositoryFile);
  RETURN_IF_ERROR(RemoveAll(draft).status());
  RETURN_IF_ERROR(WriteNewFile(draft, SerializeRepositoryId(RandomUuid())));
  RETURN_IF_ERROR(
      Rename(draft, fmt::format("{}/{}", repository, kRepositoryFile)));
  return SyncFolder(repository);
}

}  // namespace

absl::Status CreateModel(const ModelPath& path) {
  ASSIGN_OR_RETURN(const ModelFolder folder, ModelFolder::At(path));
  RETURN_IF_ERROR(CreateRepository(path.repository));
  return CreateFolder(folder.path());
}

absl::StatusOr<File> LockModel(const ModelFolder& folder) {
  return LockFolder(folder.path());
}

absl::StatusOr<int64_t> RemoveAbandonedDrafts(const ModelFolder& folder) {
  ASSIGN_OR_RETURN(const auto names, ListFolder(folder.path()));
  int64_t freed = 0;
  for (const std::string& name : names) {
    if (!name.starts_with(kDraftPrefix)) continue;
    const std::string path = fmt::format("{}/{}", folder.path(), name);
    {
      const auto lock = File::OpenToLock(LockPath(path), /*create=*/false);
      const bool abandoned =
          lock.ok() ? lock->TryLock(/*exclusive=*/true).value_or(false)
                    : absl::IsNotFound(lock.status());
      if (!abandoned) continue;
    }
    // Another user's leftovers are no reason to stop.
    freed += RemoveAll(path).value_or(0);
  }
  return freed;
}

absl::StatusOr<Manifest> ReadNewest(const ModelPath& path, File* pin) {
  ASSIGN_OR_RETURN(const ModelFolder folder, ModelFolder::At(path));
  for (uint64_t tried = 0;;) {
    ASSIGN_OR_RETURN(const VersionList list, folder.ListVersions(0, 1));
    if (list.versions.empty()) return NoSuchModel(path);
    const uint64_t newest = list.versions.back();
    absl::StatusOr<Manifest> manifest = folder.ReadManifest(newest, pin);
    if (absl::IsDataLoss(manifest.status())) {
      return DataLoss(
          "{}; restore it, or `rowcall rollback` to a sound version",
          Message(manifest.status()));
    }
    // Without the lock, it may have been replaced and pruned since the listing.
    if (!absl::IsNotFound(manifest.status()) || newest == tried)
      return manifest;
    tried = newest;
  }
}

absl::Status CheckBase(const Manifest& parent, std::optional<uint64_t> base) {
  const uint64_t oldest =
      parent.kind == VersionKind::kCompaction ? parent.same_as : parent.version;
  if (!base || (oldest <= *base && *base <= parent.version)) {
    return absl::OkStatus();
  }
  return Aborted(
      "the newest version is {}, not the expected base {}; nothing was "
      "published",
      parent.version, *base);
}

absl::StatusOr<std::unique_ptr<Draft>> Draft::Begin(const ModelFolder& folder) {
  // With the lock, nobody can take the new folder for an abandoned one.
  ASSIGN_OR_RETURN(const File lock, LockModel(folder));
  RETURN_IF_ERROR(RemoveAbandonedDrafts(folder).status());
  std::unique_ptr<Draft> draft(new Draft(
      folder,
      fmt::format("{}/{}{}", folder.path(), kDraftPrefix, RandomUuid())));
  RETURN_IF_ERROR(CreateFolder(draft->path_));
  ASSIGN_OR_RETURN(draft->in_use_, LockFolder(draft->path_));
  return draft;
}

Draft::~Draft() {
  in_use_ = File();
  // What cannot be removed now, the next writer will try again.
  if (!path_.empty()) RemoveAll(path_).IgnoreError();
}

absl::StatusOr<LayerLink> Draft::WriteLayer(const Layer& layer,
                                            LayerLink link) const {
  const std::string text = Serialize(layer);
  RETURN_IF_ERROR(WriteNewFile(path_ + "/" + link.file.name, text));
  link.checksum = SealOf(text);
  return link;
}

absl::StatusOr<uint64_t> Draft::Commit(
    const std::function<absl::StatusOr<Manifest>()>& compose) {
  return Claim([&](uint64_t number) -> absl::Status {
    ASSIGN_OR_RETURN(Manifest manifest, compose());
    manifest.version = number;
    manifest.created_unix = absl::ToUnixSeconds(absl::Now());
    manifest.content_id = ContentId(manifest);
    RETURN_IF_ERROR(CheckManifest(manifest));
    return WriteNewFile(fmt::format("{}/{}", path_, kManifestFile),
                        Serialize(manifest));
  });
}

absl::StatusOr<uint64_t> Draft::CommitDrop() {
  return Claim([&](uint64_t) {
    return WriteNewFile(fmt::format("{}/{}", path_, kDroppedFile), "");
  });
}

absl::StatusOr<uint64_t> Draft::Claim(
    const std::function<absl::Status(uint64_t)>& finish) {
  ASSIGN_OR_RETURN(const File lock, LockModel(folder_));
  ASSIGN_OR_RETURN(const auto numbers, folder_.ListNumbers());
  const uint64_t number = numbers.empty() ? 1 : numbers.back() + 1;
  RETURN_IF_ERROR(finish(number));

  in_use_ = File();
  RETURN_IF_ERROR(RemoveAll(LockPath(path_)).status());
  RETURN_IF_ERROR(SyncFolder(path_));
  // This fails if the number is taken, as it can be where a lock does not reach
  // other machines.
  RETURN_IF_ERROR(Rename(path_, folder_.PathOf(number)));
  path_.clear();
  RETURN_IF_ERROR(Annotate(
      SyncFolder(folder_.path()),
      fmt::format("version {} is published but may not survive a power cut",
                  number)));
  return number;
}

}  // namespace rowcall
