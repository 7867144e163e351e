// Chooses the reader for a file: by its content first, then by its name.

#ifndef ROWCALL_CORE_FORMATS_READER_H_
#define ROWCALL_CORE_FORMATS_READER_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "rowcall/tensor.h"

namespace rowcall {

// `file` is the bytes of `options.path`, as from Tensor::MapFile().
absl::StatusOr<Array> ReadTableFile(const Tensor& file,
                                    const ReadOptions& options);

// `rows` is the number of keys that are needed, if that is known.
absl::StatusOr<KeyFile> ReadKeyFile(const Tensor& file,
                                    const ReadOptions& options,
                                    std::optional<int64_t> rows);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_READER_H_
