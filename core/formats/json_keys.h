#ifndef ROWCALL_CORE_FORMATS_JSON_KEYS_H_
#define ROWCALL_CORE_FORMATS_JSON_KEYS_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "rowcall/tensor.h"

namespace rowcall {

// Reads a list of keys in row order, an object from key to row number, or one
// from row number to key. `rows`, if known, is how many keys there should be.
absl::StatusOr<KeyFile> ReadJsonKeys(const Tensor& text,
                                     const ReadOptions& options,
                                     std::optional<int64_t> rows);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_JSON_KEYS_H_
