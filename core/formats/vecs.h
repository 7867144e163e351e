// The .fvecs, .ivecs and .bvecs files of nearest-neighbour benchmarks. Each row
// is its width as an int32, and then that many float32, int32 or uint8 values.

#ifndef ROWCALL_CORE_FORMATS_VECS_H_
#define ROWCALL_CORE_FORMATS_VECS_H_

#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "rowcall/tensor.h"

namespace rowcall {

// The type of the values, which only the file's name gives.
std::optional<DType> VecsType(std::string_view path);

// The result is a view of `file`.
absl::StatusOr<Array> ReadVecs(const Tensor& file, DType dtype);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_VECS_H_
