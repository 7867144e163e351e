#include "core/formats/text/key_list.h"

#include "absl/strings/ascii.h"
#include "core/base/advice.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/text/lines.h"
#include "core/formats/text/numbers.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

bool HasLeadingZero(std::string_view decimal) {
  return (decimal.starts_with('0') && decimal != "0") ||
         decimal.starts_with("-0");
}

bool LooksNumeric(std::string_view key) {
  key = Trim(key);
  return key.empty() || (!absl::ascii_isalpha(key.back()) &&
                         (ParseNumber(key, '.') || ParseNumber(key, ',')));
}

}  // namespace

absl::Status KeyList::Add(std::string_view key, int64_t line) {
  if (key.size() > kLongestLine) {
    return InvalidArgument("line {}: the key {} is longer than {}", line,
                           Quote(key), FormatBytes(kLongestLine));
  }
  ++size_;
  if (type_ == KeyType::kInteger) {
    constexpr int64_t kMostExactInFloat32 = int64_t{1} << 24;
    const std::optional<int64_t> integer = ParseWholeNumber(key);
    if (!integer) {
      return InvalidArgument(
          "line {}: the key {} is not a 64-bit integer{}", line, Quote(key),
          ParseNumber(key, '.') ? " that is written in full" : "");
    }
    if (*integer >= kMostExactInFloat32 && !IsInteger(Trim(key))) {
      large_floats_ = true;
      beyond_float32_ |=
          static_cast<int64_t>(static_cast<float>(*integer)) != *integer;
    }
    return integers_.Add(*integer);
  }
  if (all_integers_ && !type_) {
    const std::optional<int64_t> integer = ParseIntegerKey(key);
    all_integers_ = integer && !HasLeadingZero(key);
    if (all_integers_) RETURN_IF_ERROR(integers_.Add(*integer));
  }
  if (!IsInteger(key)) {
    all_numbers_ = all_numbers_ && LooksNumeric(key);
    if (++odd_keys_ == 1) {
      first_odd_line_ = line;
      first_odd_key_ = key;
    }
  }
  return strings_.Add(key);
}

absl::Status KeyList::CheckNotMangled(const ReadOptions& options) const {
  if (large_floats_ && !beyond_float32_) {
    spdlog::warn(
        "{}: the ids are written as floats, and a float32 may have rounded "
        "those above 16777216",
        Quote(options.path));
  }
  if (type_ || odd_keys_ == 0) return absl::OkStatus();
  if (!all_numbers_) {
    if (odd_keys_ == 1 && size_ > 3) {
      spdlog::warn(
          "{}: line {}: all keys but {} are integers, so all are read as "
          "strings; remove that line if it is no row{}",
          Quote(options.path), first_odd_line_, Quote(first_odd_key_),
          Advise(&Wording::keep_strings, options.table));
    }
    return absl::OkStatus();
  }
  return InvalidArgument(
      "line {}: the keys are numbers, but {} is not a plain integer; {}{}",
      first_odd_line_, Quote(first_odd_key_),
      IsInteger(Trim(first_odd_key_))
          ? Advise(&Wording::trim_keys, options.table)
          : "write ids as digits alone",
      Advise(&Wording::keep_mangled_keys, options.table));
}

absl::StatusOr<Keys> KeyList::Finish() {
  const bool integers = all_integers_ && type_ != KeyType::kString;
  return (integers ? integers_ : strings_).Finish();
}

}  // namespace rowcall
