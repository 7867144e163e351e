#ifndef ROWCALL_CORE_FORMATS_GZIP_H_
#define ROWCALL_CORE_FORMATS_GZIP_H_

#include "absl/status/statusor.h"
#include "rowcall/tensor.h"

namespace rowcall {

// The contents of a gzip file. Any other file is returned as it is.
absl::StatusOr<Tensor> Gunzip(const Tensor& file);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_GZIP_H_
