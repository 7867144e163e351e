// Arithmetic on shapes that came from outside.

#ifndef ROWCALL_CORE_TENSOR_SHAPE_H_
#define ROWCALL_CORE_TENSOR_SHAPE_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "rowcall/tensor.h"

namespace rowcall {

// The bytes in a contiguous array of that shape. Fails on a negative size, on
// more than 64 axes, and if the total or any stride would overflow.
absl::StatusOr<int64_t> ByteSize(size_t element_bytes, const Dims& shape);

// For a shape that ByteSize() accepts.
Dims RowMajorStrides(size_t element_bytes, const Dims& shape);

}  // namespace rowcall

#endif  // ROWCALL_CORE_TENSOR_SHAPE_H_
