#ifndef ROWCALL_CORE_FORMATS_GZIP_H_
#define ROWCALL_CORE_FORMATS_GZIP_H_

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "rowcall/tensor.h"

namespace rowcall {

// The contents of a gzip file. Any other file is returned as it is.
absl::StatusOr<Tensor> Gunzip(const Tensor& file,
                              const ReadOptions& options = {});

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_GZIP_H_
