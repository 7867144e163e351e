// Arithmetic on shapes and sizes that come from a file or a request, and so may
// overflow.

#ifndef ROWCALL_CORE_TENSOR_SHAPE_H_
#define ROWCALL_CORE_TENSOR_SHAPE_H_

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "absl/status/statusor.h"
#include "rowcall/tensor.h"

namespace rowcall {

// The bytes in a contiguous array of that shape. Fails on a negative size, on
// more than 64 axes, and if the total or any stride would overflow.
absl::StatusOr<int64_t> ByteSize(size_t element_bytes, const Dims& shape);

// For a shape that ByteSize() accepts.
Dims RowMajorStrides(size_t element_bytes, const Dims& shape);

inline constexpr int64_t kSaturated = std::numeric_limits<int64_t>::max();

// These return kSaturated in place of overflowing. No argument may be negative.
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

#endif  // ROWCALL_CORE_TENSOR_SHAPE_H_
