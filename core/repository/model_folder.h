#ifndef ROWCALL_CORE_REPOSITORY_MODEL_FOLDER_H_
#define ROWCALL_CORE_REPOSITORY_MODEL_FOLDER_H_

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/repository/file.h"
#include "core/repository/manifest.h"
#include "core/repository/repository.h"

namespace rowcall {

inline constexpr std::string_view kRepositoryFile = "repository.json";
inline constexpr std::string_view kManifestFile = "manifest.json";
inline constexpr std::string_view kDroppedFile = "dropped";

// A layer, and the link that led to it.
struct LinkedLayer {
  LayerLink link;
  Layer layer;
};

// The layers of one table, newest first.
using Chain = std::vector<LinkedLayer>;

// Opens and reads the files of one model. Every path is built here, so that no
// name in a manifest can lead outside the model's folder. It keeps no file
// open, and is cheap to copy. Thread-safe.
class ModelFolder {
 public:
  // Checks the name; the folder need not exist.
  static absl::StatusOr<ModelFolder> At(const ModelPath& path);

  const std::string& name() const { return name_; }
  const std::string& path() const { return path_; }
  std::string PathOf(uint64_t version) const;
  std::string PathOf(uint64_t version, std::string_view file) const;

  // The numbers that name entries of the folder, whether or not they are
  // complete versions, in ascending order.
  absl::StatusOr<std::vector<uint64_t>> ListNumbers() const;
  absl::StatusOr<VersionList> ListVersions(uint64_t above = 0,
                                           size_t limit = SIZE_MAX) const;
  // Whether the version's folder has that file. False if the folder is a
  // symbolic link.
  absl::StatusOr<bool> Has(uint64_t version, std::string_view file) const;

  // `pin`, if given, receives a file that keeps `prune` off the version.
  absl::StatusOr<Manifest> ReadManifest(uint64_t version,
                                        File* pin = nullptr) const;
  absl::StatusOr<Layer> ReadLayer(const TableInfo& table,
                                  const LayerLink& link) const;

  // The layers from `link` down to the base, or to just above the first that
  // `stop_at` accepts.
  absl::StatusOr<Chain> ReadChain(
      const TableInfo& table, LayerLink link,
      const std::function<bool(const LayerLink&)>& stop_at = {}) const;

  // Fails unless the file has the size that it was published with.
  absl::StatusOr<File> OpenPart(const Part& part) const;
  absl::Status CheckParts(const Layer& layer) const;

  // Maps bytes of a part without verifying them. Servers must not use this,
  // because a mapped file that shrinks ends the process.
  absl::StatusOr<Tensor> Map(const Part& part, const ByteRange& extent) const;

  // Checks that all the table's files exist and have the right size, without
  // reading rows.
  absl::Status CheckFiles(const StoredTable& table) const;

 private:
  ModelFolder(std::string name, std::string path)
      : name_(std::move(name)), path_(std::move(path)) {}

  absl::StatusOr<File> Open(const FileName& file) const;

  std::string name_;
  std::string path_;
};

// Says that the model has no versions, and which models have.
absl::Status NoSuchModel(const ModelPath& path);

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_MODEL_FOLDER_H_
