#include "client/loadtest/decode.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

namespace rowcall::loadtest {
namespace {

template <typename T>
T ValueAt(const std::byte* values, size_t index) {
  T value;
  std::memcpy(&value, values + index * sizeof(T), sizeof(T));
  return value;
}

double LoadHalf(const std::byte* values, size_t index) {
  const auto bits = ValueAt<uint16_t>(values, index);
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  double magnitude = 0;
  if (exponent == 0) {
    magnitude = fraction * 0x1p-24;
  } else if (exponent < 31) {
    magnitude = (1024 + fraction) * 0x1p-25 * (1 << exponent);
  } else {
    magnitude = fraction == 0 ? std::numeric_limits<double>::infinity()
                              : std::numeric_limits<double>::quiet_NaN();
  }
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

}  // namespace

double DecodeValue(const RowFormat& format, const std::byte* row,
                   size_t index) {
  if (format.quantization == Quantization::kQ8) {
    const std::byte* tail = row + format.width;
    const double code = ValueAt<uint8_t>(row, index);
    return code * ValueAt<float>(tail, 0) + ValueAt<float>(tail, 1);
  }
  if (format.quantization == Quantization::kQ4) {
    const std::byte* tail = row + format.width / 2;
    const int code = ValueAt<uint8_t>(row, index / 2) >> (index % 2 * 4) & 15;
    return code * LoadHalf(tail, 0) + LoadHalf(tail, 1);
  }
  switch (format.dtype) {
    case DType::kFloat16:
      return LoadHalf(row, index);
    case DType::kBFloat16:
      return std::bit_cast<float>(uint32_t{ValueAt<uint16_t>(row, index)}
                                  << 16);
    case DType::kFloat32:
      return ValueAt<float>(row, index);
    case DType::kFloat64:
      return ValueAt<double>(row, index);
    case DType::kInt8:
      return ValueAt<int8_t>(row, index);
    case DType::kInt16:
      return ValueAt<int16_t>(row, index);
    case DType::kInt32:
      return ValueAt<int32_t>(row, index);
    case DType::kInt64:
      return static_cast<double>(ValueAt<int64_t>(row, index));
    case DType::kUInt8:
    case DType::kBool:
      break;
  }
  return ValueAt<uint8_t>(row, index);
}

double RoundingOf(DType dtype, double value) {
  const double magnitude = std::abs(value);
  switch (dtype) {
    case DType::kFloat16:
      return magnitude * 0x1p-11 + 0x1p-25;
    case DType::kBFloat16:
      return magnitude * 0x1p-8 + 0x1p-134;
    case DType::kFloat32:
      return magnitude * 0x1p-24 + 0x1p-150;
    default:
      return magnitude * 0x1p-53;
  }
}

}  // namespace rowcall::loadtest
