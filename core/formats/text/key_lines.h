#ifndef ROWCALL_CORE_FORMATS_TEXT_KEY_LINES_H_
#define ROWCALL_CORE_FORMATS_TEXT_KEY_LINES_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "rowcall/tensor.h"

namespace rowcall {

// Reads a key from each line of decoded text: the whole line, or one column of
// projector metadata, of CSV or of an id map. `rows`, if known, is how many
// there should be, which tells whether a blank line is a key.
absl::StatusOr<KeyFile> ReadKeyLines(const Tensor& text,
                                     const ReadOptions& options,
                                     std::optional<int64_t> rows);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_TEXT_KEY_LINES_H_
