// Covers gzip, text encodings, .fvecs and the choice of a reader.

#include "core/formats/reader.h"
#include "spdlog/spdlog.h"
#include "tests/fuzz/reader_fuzzing.h"

namespace rowcall {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Tensor file = AsFile(data, size);
  spdlog::set_level(spdlog::level::off);
  Touch(ReadTableFile(file, OptionsFor(size)));
  Touch(ReadTableFile(file, {.path = "missing/file.fvecs"}));
  return 0;
}

}  // namespace rowcall
