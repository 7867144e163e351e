#ifndef ROWCALL_CORE_FORMATS_TEXT_KEY_LIST_H_
#define ROWCALL_CORE_FORMATS_TEXT_KEY_LIST_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "core/formats/spill.h"
#include "core/table/table_data.h"

namespace rowcall {

// Collects keys that are written as text, whose type is known only after the
// last one. Add() each, and then Finish(). Unless `type` says otherwise they
// become integers if each is exactly how its integer is printed, so that
// nothing is lost; "007" keeps them all strings. Not thread-safe.
class KeyList {
 public:
  explicit KeyList(std::optional<KeyType> type) : type_(type) {}

  // With a `type` of integers, "12.0" is 12.
  //
  // `line` is where the key stands in its file, for messages.
  absl::Status Add(std::string_view key, int64_t line);

  // Fails if the keys look like ids that were damaged on the way: all numbers,
  // but some written as "12.0", "1.2E+17", " 12" or "". Warns of a lone
  // word among integers, such as "Total", and of ids that a float32 may have
  // rounded.
  absl::Status CheckNotMangled(const ReadOptions& options) const;

  // Call it once, and last.
  absl::StatusOr<Keys> Finish();

 private:
  std::optional<KeyType> type_;
  int64_t size_ = 0;
  bool all_integers_ = true;
  bool all_numbers_ = true;
  // Of the large integers that were written as floats: whether there are any,
  // and whether one is too precise to have been a float32.
  bool large_floats_ = false;
  bool beyond_float32_ = false;
  int64_t odd_keys_ = 0;  // Those that are not just digits.
  int64_t first_odd_line_ = 0;
  std::string first_odd_key_;
  KeyCollector integers_{KeyType::kInteger};
  KeyCollector strings_{KeyType::kString};
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_TEXT_KEY_LIST_H_
