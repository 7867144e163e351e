#ifndef ROWCALL_CORE_FORMATS_TEXT_CSV_H_
#define ROWCALL_CORE_FORMATS_TEXT_CSV_H_

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "rowcall/tensor.h"

namespace rowcall {

// Reads CSV, TSV or any other delimited text as float32 rows: with or without
// titles, a header and a key column, and with a value or a vector in each cell.
absl::StatusOr<Array> ReadCsv(const Tensor& text, char delimiter,
                              const ReadOptions& options);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_TEXT_CSV_H_
