#include "core/formats/text/word_vectors.h"
#include "spdlog/spdlog.h"
#include "tests/fuzz/reader_fuzzing.h"

namespace rowcall {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  spdlog::set_level(spdlog::level::off);
  const Tensor file = AsFile(data, size);
  const ReadOptions options = OptionsFor(size);
  if (HasWord2vecHeader(file)) Touch(ReadWord2vec(file, options));
  if (StartsWithWords(file, options)) Touch(ReadGlove(file, options));
  return 0;
}

}  // namespace rowcall
