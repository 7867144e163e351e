// Undoes what is done to a file as a whole: compression and text encodings.

#ifndef ROWCALL_CORE_FORMATS_DECODE_H_
#define ROWCALL_CORE_FORMATS_DECODE_H_

#include "absl/status/statusor.h"
#include "rowcall/tensor.h"

namespace rowcall {

// The contents of a gzip file. Any other file is returned as it is.
absl::StatusOr<Tensor> Gunzip(const Tensor& file);

// Drops a byte-order mark, and turns the UTF-16 or UTF-32 that one announces
// into UTF-8. Without a mark the bytes stay as they are, valid UTF-8 or not.
absl::StatusOr<Tensor> DecodeText(const Tensor& file);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_DECODE_H_
