#include "core/formats/text/row_numbers.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/spill.h"
#include "core/formats/text/numbers.h"

namespace rowcall {

void NumberRange::Add(std::string_view cell) {
  ++size_;
  if (!whole_) return;
  const std::optional<int64_t> number = ParseWholeNumber(cell);
  whole_ = number.has_value();
  if (!whole_) return;
  ascending_ &= size_ == 1 || *number > highest_;
  lowest_ = std::min(lowest_, *number);
  highest_ = std::max(highest_, *number);
}

bool NumberRange::CountsFrom(int64_t first) const {
  return whole() && lowest_ == first && highest_ == first + size_ - 1;
}

std::string NumberRange::Hint(std::string_view what) const {
  if (!whole()) return "";
  return fmt::format(
      "; {} run from {} to {}, and every row needs one key, even a row for "
      "padding",
      what, lowest_, highest_);
}

absl::StatusOr<KeyFile> PlaceKeys(KeyFile file, KeyList& numbers,
                                  const NumberRange& range,
                                  std::string_view source) {
  if (!range.CountsFrom(0) && !range.CountsFrom(1)) {
    return InvalidArgument("{} does not number the rows from 0 to {}{}", source,
                           range.size() - 1, range.Hint("its numbers"));
  }
  file.order =
      fmt::format(", with row numbers in {}, from {}", source, range.lowest());
  if (range.ascending()) return file;

  ASSIGN_OR_RETURN(const Keys rows, numbers.Finish());
  std::vector<int64_t> key_of_row(range.size(), -1);
  for (int64_t i = 0; i < rows.size(); ++i) {
    const auto row = static_cast<uint64_t>(rows.IntegerAt(i)) - range.lowest();
    if (row >= key_of_row.size()) break;
    if (key_of_row[row] >= 0) {
      return InvalidArgument("keys {} and {} both have the row number {}",
                             DescribeKey(file.keys, key_of_row[row]),
                             DescribeKey(file.keys, i), rows.IntegerAt(i));
    }
    key_of_row[row] = i;
  }
  KeyCollector placed(file.keys.type);
  for (const int64_t i : key_of_row) {
    if (i < 0) return DataLoss("it changed while it was being read");
    RETURN_IF_ERROR(placed.AddFrom(file.keys, i));
  }
  ASSIGN_OR_RETURN(file.keys, placed.Finish());
  return file;
}

}  // namespace rowcall
