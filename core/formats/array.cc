#include "core/formats/array.h"

#include <cstring>
#include <utility>

#include "absl/strings/ascii.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/spill.h"
#include "core/formats/text/key_list.h"
#include "core/formats/text/lines.h"
#include "core/tensor/copy.h"

namespace rowcall {
namespace {

absl::StatusOr<Keys> WidenIntegers(const Tensor& list, bool is_unsigned) {
  const size_t size = SizeOf(list.dtype());
  const bool aligned = reinterpret_cast<uintptr_t>(list.data()) % size == 0;
  if (list.dtype() == DType::kInt64 && list.IsContiguous() && aligned) {
    return Keys{.type = KeyType::kInteger, .numbers = list};
  }
  const size_t spare_bits = 64 - 8 * size;
  KeyCollector keys(KeyType::kInteger);
  for (int64_t i = 0; i < list.shape()[0]; ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, list.data() + i * list.strides()[0], size);
    RETURN_IF_ERROR(keys.Add(
        is_unsigned ? static_cast<int64_t>(bits)
                    : static_cast<int64_t>(bits << spare_bits) >> spare_bits));
  }
  Evict(list);
  return keys.Finish();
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

absl::Status NeedsConversion(std::string_view kind, std::string_view path) {
  return InvalidArgument(
      "it is {}; convert it with `python -m rowcall convert {} "
      "OUT.safetensors`",
      kind, Quote(path));
}

std::string DescribeKey(const Keys& keys, int64_t i) {
  return keys.type == KeyType::kString ? Quote(keys.StringAt(i))
                                       : std::to_string(keys.IntegerAt(i));
}

bool HasExtension(std::string_view path, std::string_view extension) {
  std::string lower = absl::AsciiStrToLower(std::string(path));
  if (lower.ends_with(".gz")) lower.resize(lower.size() - 3);
  return lower.ends_with(extension);
}

void Evictor::Passed(const void* position) {
  constexpr int64_t kStep = int64_t{8} << 20;
  const int64_t end = static_cast<const std::byte*>(position) - file_.data();
  if (end - evicted_ < kStep) return;
  if (const auto behind = file_.Slice(0, evicted_, end); behind.ok()) {
    Evict(*behind);
  }
  evicted_ = end;
}

}  // namespace rowcall
