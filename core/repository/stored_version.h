#ifndef ROWCALL_CORE_REPOSITORY_STORED_VERSION_H_
#define ROWCALL_CORE_REPOSITORY_STORED_VERSION_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "core/repository/file.h"
#include "core/repository/model_folder.h"

namespace rowcall {

// A version on disk, for a command that reads its rows without loading them.
// `prune` leaves it alone while this lives.
struct StoredVersion {
  // Version 0 is the newest.
  static absl::StatusOr<StoredVersion> Open(const ModelPath& path,
                                            uint64_t version);

  // The error lists the tables that it has.
  absl::StatusOr<StoredTable> Find(const std::string& table) const;

  ModelFolder folder;
  Manifest manifest;
  File pin;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_STORED_VERSION_H_
