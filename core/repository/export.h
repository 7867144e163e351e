// Writes a stored table as ordinary files, from which a publish would store the
// same bits again.

#ifndef ROWCALL_CORE_REPOSITORY_EXPORT_H_
#define ROWCALL_CORE_REPOSITORY_EXPORT_H_

#include <string>

#include "absl/status/status.h"
#include "core/repository/model_folder.h"

namespace rowcall {

struct ExportFiles {
  std::string rows;  // Ends in .npy or .safetensors.
  // Ends in .npy or .txt. If it is empty, any keys go in with the rows, which
  // must then be safetensors.
  std::string keys;
};

// Streams the rows, with their deltas applied. No file appears until both are
// whole.
absl::Status Export(const ModelFolder& folder, const StoredTable& table,
                    const ExportFiles& files, const Progress& progress);

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_EXPORT_H_
