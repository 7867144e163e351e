// Recognises the files that people try and that no reader here takes, so that
// an error can call them by name and give the way out.

#ifndef ROWCALL_CORE_FORMATS_FOREIGN_H_
#define ROWCALL_CORE_FORMATS_FOREIGN_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/status.h"

namespace rowcall {

struct ForeignFormat {
  enum class Kind : uint8_t {
    kOther,
    kTensors,  // The Python package converts it.
    kColumns,  // The same, and it may be one part in a folder of them.
  };

  std::string_view name;  // "a Parquet file".
  Kind kind = Kind::kOther;
  std::string_view way_out;  // For kOther.

  // The error for the file or folder at `path`.
  absl::Status Refuse(std::string_view path) const;
};

// `bytes` is the file's content, after any gzip.
std::optional<ForeignFormat> FindForeignFormat(std::string_view bytes,
                                               std::string_view path);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_FOREIGN_H_
