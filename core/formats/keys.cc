#include "core/formats/keys.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "absl/strings/ascii.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/text/lines.h"
#include "core/formats/text/numbers.h"
#include "core/tensor/copy.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

absl::Status AppendInteger(Spill& spill, int64_t value) {
  return spill.AppendValues(std::span<const int64_t>(&value, 1));
}

bool HasLeadingZero(std::string_view decimal) {
  return (decimal.starts_with('0') && decimal != "0") ||
         decimal.starts_with("-0");
}

bool LooksNumeric(std::string_view key) {
  key = Trim(key);
  return key.empty() || (!absl::ascii_isalpha(key.back()) &&
                         (ParseNumber(key, '.') || ParseNumber(key, ',')));
}

absl::StatusOr<Keys> WidenIntegers(const Tensor& list, bool is_unsigned) {
  const size_t size = SizeOf(list.dtype());
  const bool aligned = reinterpret_cast<uintptr_t>(list.data()) % size == 0;
  if (list.dtype() == DType::kInt64 && list.IsContiguous() && aligned) {
    return Keys{.type = KeyType::kInteger, .numbers = list};
  }
  const size_t spare_bits = 64 - 8 * size;
  Spill numbers;
  for (int64_t i = 0; i < list.shape()[0]; ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, list.data() + i * list.strides()[0], size);
    RETURN_IF_ERROR(AppendInteger(
        numbers, is_unsigned
                     ? static_cast<int64_t>(bits)
                     : static_cast<int64_t>(bits << spare_bits) >> spare_bits));
  }
  Evict(list);
  Keys keys = {.type = KeyType::kInteger};
  ASSIGN_OR_RETURN(keys.numbers, numbers.Finish(DType::kInt64, list.shape()));
  return keys;
}

// False if `point` is not a code point.
bool AppendUtf8(uint32_t point, std::string& out) {
  if (point < 0x80) {
    out += static_cast<char>(point);
    return true;
  }
  const int more = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  out += static_cast<char>(0xff80 >> more | point >> 6 * more);
  for (int i = more - 1; i >= 0; --i) {
    out += static_cast<char>(0x80 | (point >> 6 * i & 0x3f));
  }
  return point <= 0x10ffff;
}

absl::StatusOr<Keys> DecodeStrings(const Tensor& list, bool unicode,
                                   KeyType type) {
  if (list.shape()[0] > 0 && list.shape()[1] == 0) {
    return InvalidArgument("its strings have a length of 0");
  }
  if (std::cmp_greater(list.shape()[1], kLongestLine)) {
    return InvalidArgument(
        "its strings have a length of {}, and the most is {}", list.shape()[1],
        kLongestLine);
  }
  KeyList keys(type);
  std::string key;
  for (int64_t i = 0; i < list.shape()[0]; ++i) {
    const std::byte* start = list.data() + i * list.strides()[0];
    key.clear();
    if (!unicode)
      key.assign(reinterpret_cast<const char*>(start), list.shape()[1]);
    for (int64_t at = 0; unicode && at < list.shape()[1]; ++at) {
      uint32_t point = 0;
      std::memcpy(&point, start + at * sizeof(point), sizeof(point));
      if (!AppendUtf8(point, key)) {
        return InvalidArgument("its string at index {} is not Unicode", i);
      }
    }
    key.erase(key.find_last_not_of('\0') + 1);
    RETURN_IF_ERROR(keys.Add(key, i + 1));
  }
  return keys.Finish();
}

}  // namespace

absl::Status KeyList::Add(std::string_view key, int64_t line) {
  if (key.size() > kLongestLine) {
    return InvalidArgument("line {}: the key {} is longer than {}", line,
                           Quote(key), FormatBytes(kLongestLine));
  }
  ++size_;
  if (all_integers_ && type_ != KeyType::kString) {
    const std::optional<int64_t> integer =
        ParseIntegerKey(type_ ? Trim(key) : key);
    if (type_ == KeyType::kInteger) {
      if (integer) return AppendInteger(integers_, *integer);
      return InvalidArgument("line {}: the key {} is not a 64-bit integer",
                             line, Quote(key));
    }
    all_integers_ = integer && !HasLeadingZero(key);
    if (all_integers_) RETURN_IF_ERROR(AppendInteger(integers_, *integer));
  }
  if (!IsInteger(key)) {
    all_numbers_ = all_numbers_ && LooksNumeric(key);
    if (++odd_keys_ == 1) {
      first_odd_line_ = line;
      first_odd_key_ = key;
    }
  }
  RETURN_IF_ERROR(text_.Append(key));
  return AppendInteger(ends_, text_.size());
}

absl::Status KeyList::CheckNotMangled(const ReadOptions& options) const {
  if (type_ || odd_keys_ == 0) return absl::OkStatus();
  if (!all_numbers_) {
    if (odd_keys_ == 1 && size_ > 3) {
      spdlog::warn(
          "{}: line {}: all keys but {} are integers, so all are read as "
          "strings; "
          "remove that line if it is no row, or pass --key-type {}=string",
          Quote(options.path), first_odd_line_, Quote(first_odd_key_),
          options.table);
    }
    return absl::OkStatus();
  }
  return InvalidArgument(
      "line {}: the keys are numbers, but {} is not a plain integer; {}, or "
      "pass "
      "--key-type {}=string to keep them as they are",
      first_odd_line_, Quote(first_odd_key_),
      IsInteger(Trim(first_odd_key_))
          ? fmt::format("pass --key-type {}=integer to drop the spaces",
                        options.table)
          : "write ids as digits alone",
      options.table);
}

absl::StatusOr<Keys> KeyList::Finish() {
  Keys keys = {.type = type_.value_or(all_integers_ ? KeyType::kInteger
                                                    : KeyType::kString)};
  if (keys.type == KeyType::kInteger) {
    ASSIGN_OR_RETURN(keys.numbers, integers_.Finish(DType::kInt64, {size_}));
    return keys;
  }
  ASSIGN_OR_RETURN(keys.numbers, ends_.Finish(DType::kInt64, {size_}));
  ASSIGN_OR_RETURN(keys.text, text_.Finish(DType::kUInt8, {text_.size()}));
  return keys;
}

absl::StatusOr<Keys> KeysFromArray(const Array& array,
                                   std::optional<KeyType> type) {
  const bool unicode = array.kind == Array::Kind::kUnicode;
  const bool strings = unicode || array.kind == Array::Kind::kBytes;
  Tensor list = array.values;
  if (IsFloating(list.dtype()) || list.dtype() == DType::kBool) {
    return InvalidArgument(
        "keys must be integers or strings, not {}; save them as int64",
        Name(list.dtype()));
  }
  const int rank = list.rank() - (strings ? 1 : 0);
  if (rank == 2 && list.shape()[1] == 1) {
    ASSIGN_OR_RETURN(list, list.Select(1, 0));
  } else if (rank != 1) {
    return InvalidArgument(
        "keys must be a list, not an array of shape {}",
        FormatShape({list.shape().data(), static_cast<size_t>(rank)}));
  }
  if (strings) {
    return DecodeStrings(list, unicode, type.value_or(KeyType::kString));
  }
  return WidenIntegers(list, array.kind == Array::Kind::kUnsigned ||
                                 list.dtype() == DType::kUInt8);
}

}  // namespace rowcall
