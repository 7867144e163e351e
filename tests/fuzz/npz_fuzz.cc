#include "core/formats/npz.h"
#include "spdlog/spdlog.h"
#include "tests/fuzz/reader_fuzzing.h"

namespace rowcall {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  spdlog::set_level(spdlog::level::off);
  const Tensor file = AsFile(data, size);
  Touch(ReadNpz(file, {.table = "t"}));
  return 0;
}

}  // namespace rowcall
