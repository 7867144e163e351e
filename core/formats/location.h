// FILE[:TENSOR], as flags name a file and a part of it.

#ifndef ROWCALL_CORE_FORMATS_LOCATION_H_
#define ROWCALL_CORE_FORMATS_LOCATION_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "core/table/table_data.h"

namespace rowcall {

// Moves FILE[:TENSOR] from the front of a comma-separated `list` into
// `options`.
absl::Status TakeLocation(std::string_view& list, ReadOptions& options);

// `rows` is the number of keys that are needed, if that is known.
absl::StatusOr<Keys> ReadKeysAt(std::string_view location, ReadOptions options,
                                std::optional<int64_t> rows);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_LOCATION_H_
