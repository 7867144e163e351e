// NumPy's .npy format.

#ifndef ROWCALL_CORE_FORMATS_NPY_H_
#define ROWCALL_CORE_FORMATS_NPY_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "core/formats/listing.h"
#include "rowcall/tensor.h"

namespace rowcall {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Reads the array in `file`, a contiguous list of bytes. The result is a view
// of it, unless the array is big-endian.
absl::StatusOr<Array> ReadNpy(const Tensor& file);

// What the header in `start`, the first bytes of a file, says. Nothing, if it
// is cut off or broken.
Listed PeekNpy(std::string_view start);

// The start of a file. To write one, follow it with the elements in row-major
// order.
absl::StatusOr<std::string> MakeNpyHeader(DType dtype, const Dims& shape);

// The same for a list of strings, each padded with zeros to `width` bytes.
std::string MakeNpyHeaderOfStrings(int64_t count, size_t width);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_NPY_H_
