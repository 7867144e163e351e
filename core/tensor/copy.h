// Copies elements out of a tensor with any strides, in row-major order.

#ifndef ROWCALL_CORE_TENSOR_COPY_H_
#define ROWCALL_CORE_TENSOR_COPY_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "rowcall/tensor.h"

namespace rowcall {

// Writes all the elements of `tensor` to `out`.
void CopyElements(const Tensor& tensor, std::byte* out);

// Writes `tensor[row]` to `out` for each of `rows`. Fails with OUT_OF_RANGE if
// the first axis lacks one.
absl::Status GatherRows(const Tensor& tensor, std::span<const int64_t> rows,
                        std::byte* out);

// Takes the pages under a file-mapped view out of this process's resident
// set. They stay readable. Does nothing to other views.
void Evict(const Tensor& tensor);

}  // namespace rowcall

#endif  // ROWCALL_CORE_TENSOR_COPY_H_
