#include <cstdlib>

#include "core/formats/text/key_lines.h"
#include "spdlog/spdlog.h"
#include "tests/fuzz/reader_fuzzing.h"

namespace rowcall {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Tensor file = AsFile(data, size);
  spdlog::set_level(spdlog::level::off);
  for (const auto rows :
       {std::optional<int64_t>(), std::optional<int64_t>(3)}) {
    const absl::StatusOr<KeyFile> keys =
        ReadKeyLines(file, OptionsFor(size), rows);
    if (!keys.ok()) continue;
    if (rows && keys->keys.size() != rows) std::abort();
    Touch(keys->keys);
  }
  return 0;
}

}  // namespace rowcall
