#include "core/tensor/shape.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall {

absl::StatusOr<int64_t> ByteSize(size_t element_bytes, const Dims& shape) {
  constexpr size_t kMaxRank = 64;  // As in NumPy.
  if (shape.size() > kMaxRank) {
    return InvalidArgument("a shape has {} axes; the most is {}", shape.size(),
                           kMaxRank);
  }
  auto bytes = static_cast<int64_t>(element_bytes);
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) {
      return InvalidArgument("shape {} has a negative size",
                             FormatShape(shape));
    }
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) {
      return InvalidArgument("shape {} is too large", FormatShape(shape));
    }
    empty |= size == 0;
  }
  return empty ? 0 : bytes;
}

Dims RowMajorStrides(size_t element_bytes, const Dims& shape) {
  Dims strides(shape.size());
  auto stride = static_cast<int64_t>(element_bytes);
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

}  // namespace rowcall
