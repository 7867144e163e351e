// Id maps: key files that give each key's row number.

#ifndef ROWCALL_CORE_FORMATS_TEXT_ROW_NUMBERS_H_
#define ROWCALL_CORE_FORMATS_TEXT_ROW_NUMBERS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "core/formats/text/key_list.h"

namespace rowcall {

// Sums up the cells of a column, to tell whether they could number the rows.
class NumberRange {
 public:
  void Add(std::string_view cell);

  int64_t size() const { return size_; }

  // Whether there are cells, and all are whole numbers. The rest are false or
  // meaningless otherwise.
  bool whole() const { return whole_ && size_ > 0; }
  bool ascending() const { return whole() && ascending_; }
  int64_t lowest() const { return lowest_; }
  int64_t highest() const { return highest_; }

  // Whether they reach from `first` to where as many rows would end. Some may
  // still repeat.
  bool CountsFrom(int64_t first) const;

  // For an error about rows that have no key: "; `what` run from 1 to 9...", or
  // nothing.
  std::string Hint(std::string_view what) const;

 private:
  int64_t size_ = 0;
  bool whole_ = true;
  bool ascending_ = true;
  int64_t lowest_ = INT64_MAX;
  int64_t highest_ = INT64_MIN;
};

// Puts each key at the row that its number gives. The numbers, which `range`
// sums up and `source` names, must count from 0 or from 1 and leave out no row.
// Takes 8 bytes of memory for each key, unless they are in order already.
absl::StatusOr<KeyFile> PlaceKeys(KeyFile file, KeyList& numbers,
                                  const NumberRange& range,
                                  std::string_view source);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_TEXT_ROW_NUMBERS_H_
