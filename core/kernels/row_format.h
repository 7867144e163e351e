#ifndef ROWCALL_CORE_KERNELS_ROW_FORMAT_H_
#define ROWCALL_CORE_KERNELS_ROW_FORMAT_H_

#include <cstddef>

#include "rowcall/dtype.h"

namespace rowcall {

// The first byte of a stored row, at any alignment; null for a missing row.
using RowAddress = const std::byte*;

// How one row lies in memory.
struct RowFormat {
  DType dtype = DType::kFloat32;  // float32 for quantised rows.
  Quantization quantization = Quantization::kNone;
  size_t width = 0;  // Values over all the row's axes. Even for kQ4.

  constexpr size_t bytes() const {
    if (quantization == Quantization::kQ8) return width + 8;
    if (quantization == Quantization::kQ4) return width / 2 + 4;
    return width * SizeOf(dtype);
  }

  // The type in which such rows are summed and scored.
  constexpr DType accumulator() const {
    return dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  }
};

// The values of a row that a query reads: of every `period` values (the size of
// the last axis), the `count` that start at `first`.
struct RowSlice {
  RowFormat format;
  size_t period = 0;
  size_t first = 0;
  size_t count = 0;

  static constexpr RowSlice Whole(RowFormat format) {
    return {format, format.width, 0, format.width};
  }

  constexpr bool whole() const { return count == period; }

  // The number of values selected.
  constexpr size_t width() const {
    return whole() ? format.width : format.width / period * count;
  }

  // The rows that Gather() writes, and what is left to select from them.
  // Packed rows cannot be cut, so they stay whole.
  constexpr RowSlice Gathered() const {
    if (format.quantization != Quantization::kNone) return *this;
    return Whole({format.dtype, Quantization::kNone, width()});
  }
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_KERNELS_ROW_FORMAT_H_
