#ifndef ROWCALL_CORE_FORMATS_TEXT_KEY_COLUMNS_H_
#define ROWCALL_CORE_FORMATS_TEXT_KEY_COLUMNS_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "core/formats/text/lines.h"

namespace rowcall {

// Reads keys from one column of projector metadata, CSV or an id map, and
// orders them by the row numbers in another, if there are any. `rows`, if
// known, is how many keys there should be.
absl::StatusOr<KeyFile> ReadKeyColumns(const Lines& lines, char delimiter,
                                       const ReadOptions& options,
                                       std::optional<int64_t> rows);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_TEXT_KEY_COLUMNS_H_
