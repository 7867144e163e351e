// Whether a single column of keys starts with a header.

#ifndef ROWCALL_CORE_FORMATS_TEXT_KEY_HEADER_H_
#define ROWCALL_CORE_FORMATS_TEXT_KEY_HEADER_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/formats/array.h"

namespace rowcall {

// The start of such a column.
struct FirstKeys {
  std::string_view first;
  std::string_view second;
  int64_t line = 0;   // Of the first.
  int64_t below = 0;  // How many follow the first.
};

// `rows`, if known, is how many keys there should be.
absl::StatusOr<bool> IsLoneHeader(const FirstKeys& start,
                                  std::optional<int64_t> rows,
                                  const ReadOptions& options);

// The error for the wrong number of keys. `first` is the first line, if that
// was taken as a key.
absl::Status CountError(int64_t keys, int64_t rows, std::string_view first);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_TEXT_KEY_HEADER_H_
