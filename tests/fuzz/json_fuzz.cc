// Covers tables and id maps in JSON.

#include <cstdlib>

#include "core/formats/json_keys.h"
#include "core/formats/json_table.h"
#include "spdlog/spdlog.h"
#include "tests/fuzz/reader_fuzzing.h"

namespace rowcall {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  spdlog::set_level(spdlog::level::off);
  const Tensor file = AsFile(data, size);
  ReadOptions options = OptionsFor(size);
  if (size % 4 == 1) options.tensor = "a.b";
  Touch(ReadJsonTable(file, options));
  for (const auto rows :
       {std::optional<int64_t>(), std::optional<int64_t>(3)}) {
    const absl::StatusOr<KeyFile> keys = ReadJsonKeys(file, options, rows);
    if (!keys.ok()) continue;
    if (rows && keys->keys.size() != rows) std::abort();
    Touch(keys->keys);
  }
  return 0;
}

}  // namespace rowcall
