// Arithmetic on sizes that callers choose.

#ifndef ROWCALL_CORE_LOOKUP_SIZES_H_
#define ROWCALL_CORE_LOOKUP_SIZES_H_

#include <cstdint>
#include <limits>
#include <span>

namespace rowcall {

inline constexpr int64_t kSaturated = std::numeric_limits<int64_t>::max();

// For arguments that are not negative.
constexpr int64_t SaturatingAdd(int64_t a, int64_t b) {
  return a > kSaturated - b ? kSaturated : a + b;
}

constexpr int64_t SaturatingMultiply(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? kSaturated : product;
}

constexpr int64_t SaturatingProduct(std::span<const int64_t> sizes) {
  int64_t product = 1;
  for (const int64_t size : sizes) product = SaturatingMultiply(product, size);
  return product;
}

}  // namespace rowcall

#endif  // ROWCALL_CORE_LOOKUP_SIZES_H_
