// Operations on single values: unaligned access, conversion of the 16-bit
// floating types, and the maximum that Reduction::kMax takes.

#ifndef ROWCALL_CORE_KERNELS_SCALAR_H_
#define ROWCALL_CORE_KERNELS_SCALAR_H_

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

namespace rowcall::kernels {

// Element `i` of an array of `T` that may have any alignment.
template <typename T>
T Read(const std::byte* array, size_t i = 0) {
  T value;
  std::memcpy(&value, array + i * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
void Write(T value, std::byte* array, size_t i = 0) {
  std::memcpy(array + i * sizeof(T), &value, sizeof(T));
}

inline float FromBFloat16(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

inline float FromFloat16(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = bits & 0x7FFFU;
  uint32_t wide = magnitude << 13;
  if (magnitude >= 0x7C00) {
    wide |= 0x7F800000;
  } else if (magnitude >= 0x0400) {
    wide += (127 - 15) << 23;
  } else {
    wide = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  }
  return std::bit_cast<float>(sign | wide);
}

// Rounds once, to nearest even, to the 16-bit type with `kFraction` stored
// fraction bits.
template <int kFraction>
uint16_t RoundTo16Bits(double value) {
  constexpr int kBias = (1 << (14 - kFraction)) - 1;
  constexpr uint64_t kInfinity = uint64_t{2 * kBias + 1} << kFraction;
  constexpr uint64_t kLeadingOne = uint64_t{1} << 52;

  const auto bits = std::bit_cast<uint64_t>(value);
  const uint64_t sign = (bits >> 48) & 0x8000;
  if (std::isnan(value)) return sign | kInfinity | (1U << (kFraction - 1));

  const int exponent = static_cast<int>((bits >> 52) & 0x7FF) - 1023 + kBias;
  const int dropped = 52 - kFraction + std::max(1 - exponent, 0);
  if (dropped > 53) return sign;
  uint64_t significand = (bits & (kLeadingOne - 1)) | kLeadingOne;
  const uint64_t odd = (significand >> dropped) & 1;
  significand += (uint64_t{1} << (dropped - 1)) - 1 + odd;
  // The leading one, and any carry out of it, add to the exponent.
  const uint64_t base = std::max(exponent - 1, 0);
  return sign |
         std::min((base << kFraction) + (significand >> dropped), kInfinity);
}

inline uint16_t ToFloat16(double value) { return RoundTo16Bits<10>(value); }
inline uint16_t ToBFloat16(double value) { return RoundTo16Bits<7>(value); }

template <typename T>
T Maximum(T a, T b) {
  if (std::isunordered(a, b)) return std::numeric_limits<T>::quiet_NaN();
  if (a == b) return std::signbit(a) ? b : a;
  return std::max(a, b);
}

}  // namespace rowcall::kernels

#endif  // ROWCALL_CORE_KERNELS_SCALAR_H_
