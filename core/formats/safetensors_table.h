// Tables in safetensors files, with the keys and packing that their metadata
// gives them.

#ifndef ROWCALL_CORE_FORMATS_SAFETENSORS_TABLE_H_
#define ROWCALL_CORE_FORMATS_SAFETENSORS_TABLE_H_

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "rowcall/tensor.h"

namespace rowcall {

// The result is a view of `file`.
absl::StatusOr<Array> ReadSafetensors(const Tensor& file,
                                      const ReadOptions& options);

// Reads from the file, beside `options.path`, that the index names.
absl::StatusOr<Array> ReadShardedSafetensors(const Tensor& index,
                                             const ReadOptions& options);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_SAFETENSORS_TABLE_H_
