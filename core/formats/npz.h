#ifndef ROWCALL_CORE_FORMATS_NPZ_H_
#define ROWCALL_CORE_FORMATS_NPZ_H_

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "rowcall/tensor.h"

namespace rowcall {

// Extracts one array of a NumPy .npz archive, and verifies its checksum. Of
// the other members, only the headers are read.
absl::StatusOr<Array> ReadNpz(const Tensor& file, const ReadOptions& options);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_NPZ_H_
