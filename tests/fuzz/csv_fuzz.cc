#include "core/formats/text/csv.h"
#include "core/formats/text/delimiter.h"
#include "spdlog/spdlog.h"
#include "tests/fuzz/reader_fuzzing.h"

namespace rowcall {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Tensor file = AsFile(data, size);
  spdlog::set_level(spdlog::level::off);
  const ReadOptions options = OptionsFor(size);
  Touch(ReadCsv(file, FindDelimiter(file, options), options));
  return 0;
}

}  // namespace rowcall
