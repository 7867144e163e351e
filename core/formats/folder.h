// Tables that are saved as a folder, as by Spark and Hive.

#ifndef ROWCALL_CORE_FORMATS_FOLDER_H_
#define ROWCALL_CORE_FORMATS_FOLDER_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "core/formats/foreign.h"

namespace rowcall {

bool IsFolder(const std::string& path);

// Reads the files in `options.path`, in the order of their numbers, as one
// table of delimited text with keys. Any other folder is refused, by name where
// it has one. An error names the folder or the file.
absl::StatusOr<Array> ReadFolder(const ReadOptions& options);

// The format of the file at `path`, or of the files in that folder, if it is
// one that no reader here takes.
std::optional<ForeignFormat> ForeignFormatAt(const std::string& path);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_FOLDER_H_
