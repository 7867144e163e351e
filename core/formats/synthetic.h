// Tables of random rows. A row depends only on the seed and its number, and is
// the same on every machine, so a load test can check any reply without the
// file.

#ifndef ROWCALL_CORE_FORMATS_SYNTHETIC_H_
#define ROWCALL_CORE_FORMATS_SYNTHETIC_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "core/kernels/row_format.h"

namespace rowcall {

enum class Init : uint8_t {
  kUniform,  // Floats in [-1, 1) before rounding; integers of the whole range.
  kNormal,   // Mean 0 and variance 1; floating types only.
};

// All that decides the rows.
struct SyntheticTable {
  RowFormat format;
  Init init = Init::kUniform;
  uint64_t seed = 0;
};

// Writes the `table.format.bytes()` stored bytes of one row. Thread-safe.
void MakeSyntheticRow(const SyntheticTable& table, int64_t row, std::byte* out);

// Streams rows 0 to `rows - 1` to a .npy or .safetensors file, which appears
// whole or not at all. In the latter the tensor is "embeddings", and the
// metadata has "init" and "seed".
absl::Status WriteSyntheticFile(const SyntheticTable& table, int64_t rows,
                                const std::string& path);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_SYNTHETIC_H_
