#ifndef ROWCALL_CORE_FORMATS_JSON_TABLE_H_
#define ROWCALL_CORE_FORMATS_JSON_TABLE_H_

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "rowcall/tensor.h"

namespace rowcall {

// Reads an object from key to vector, or a list of vectors, as float32 rows.
absl::StatusOr<Array> ReadJsonTable(const Tensor& text,
                                    const ReadOptions& options);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_JSON_TABLE_H_
