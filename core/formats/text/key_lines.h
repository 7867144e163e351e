#ifndef ROWCALL_CORE_FORMATS_TEXT_KEY_LINES_H_
#define ROWCALL_CORE_FORMATS_TEXT_KEY_LINES_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "core/table/table_data.h"
#include "rowcall/tensor.h"

namespace rowcall {

// Reads a key from each line: the whole line, or one column of projector
// metadata or of CSV. `rows`, if known, is how many there should
// be, which tells whether a blank line is a key.
absl::StatusOr<Keys> ReadKeyLines(const Tensor& file,
                                  const ReadOptions& options,
                                  std::optional<int64_t> rows);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_TEXT_KEY_LINES_H_
