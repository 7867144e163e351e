// Decides which column of a key file holds the keys, and which their row
// numbers.

#ifndef ROWCALL_CORE_FORMATS_TEXT_KEY_CHOICE_H_
#define ROWCALL_CORE_FORMATS_TEXT_KEY_CHOICE_H_

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "core/formats/text/csv_sample.h"
#include "core/formats/text/row_numbers.h"

namespace rowcall {

// What one pass over a key file found in a column.
struct KeyFileColumn {
  NumberRange range;  // Of all its cells. The rest are of the first ones.
  bool distinct = true;
  bool mostly_numbers = false;  // Most are numbers that do not repeat.
  bool fractions = false;
  bool spaces = false;
  bool padded = true;  // A space follows the delimiter, and is not in the cell.
};

// The columns that the user named, as FILE:KEYS or FILE:KEYS@ROWS. ROWS may be
// "none". Empty where none is named.
struct NamedKeyColumns {
  std::string_view keys;
  std::string_view rows;
};

struct KeyChoice {
  size_t keys = 0;
  std::optional<size_t> rows;  // Without it, the lines are in row order.
};

// `sample` has only the columns' names. Warns of the columns that are left out
// and could be ids, and fails, with advice, where the file allows two readings.
absl::StatusOr<KeyChoice> ChooseKeyColumns(
    const CsvSample& sample, const std::vector<KeyFileColumn>& columns,
    const NamedKeyColumns& named, const ReadOptions& options);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_TEXT_KEY_CHOICE_H_
