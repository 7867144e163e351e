// The steps that every new version goes through, whichever command makes it.

#ifndef ROWCALL_CORE_REPOSITORY_DRAFT_H_
#define ROWCALL_CORE_REPOSITORY_DRAFT_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/repository/file.h"
#include "core/repository/manifest.h"
#include "core/repository/model_folder.h"

namespace rowcall {

// Makes the repository and the model's folder unless they exist.
absl::Status CreateModel(const ModelPath& path);

// Waits for the model's lock, which lasts until the file is closed.
absl::StatusOr<File> LockModel(const ModelFolder& folder);

// Removes what killed writers left, and returns its bytes. Needs the lock.
absl::StatusOr<int64_t> RemoveAbandonedDrafts(const ModelFolder& folder);

// The newest version's manifest, or NoSuchModel().
absl::StatusOr<Manifest> ReadNewest(const ModelPath& path, File* pin = nullptr);

// Fails with ABORTED unless `base` is empty, is `parent`'s version, or is a
// version that `parent` is a compaction of.
absl::Status CheckBase(const Manifest& parent, std::optional<uint64_t> base);

// A version that is being written. It is a hidden folder that readers ignore,
// so a version appears whole or not at all. Call Begin(), write files under
// path(), then Commit(), which renames the folder to the next version number.
// Destroying a draft that was not committed removes its folder. Not
// thread-safe.
class Draft {
 public:
  static absl::StatusOr<std::unique_ptr<Draft>> Begin(
      const ModelFolder& folder);
  ~Draft();

  const std::string& path() const { return path_; }

  // Writes a layer's file. `link` lacks only the checksum.
  absl::StatusOr<LayerLink> WriteLayer(const Layer& layer,
                                       LayerLink link) const;

  // Calls `compose` under the model's lock, so that what it reads of the model
  // is still the newest when its result is published. Fills in the manifest's
  // number, time and content id, and returns the number.
  absl::StatusOr<uint64_t> Commit(
      const std::function<absl::StatusOr<Manifest>()>& compose);

  // Commits the marker that drops the model, in place of a manifest.
  absl::StatusOr<uint64_t> CommitDrop();

 private:
  Draft(ModelFolder folder, std::string path)
      : folder_(std::move(folder)), path_(std::move(path)) {}

  // `finish` writes the last files, under the lock, given the number.
  absl::StatusOr<uint64_t> Claim(
      const std::function<absl::Status(uint64_t)>& finish);

  ModelFolder folder_;
  std::string path_;  // Empty once it is a version.
  File in_use_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_DRAFT_H_
