#include "core/formats/npy.h"
#include "tests/fuzz/reader_fuzzing.h"

namespace rowcall {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Tensor file = AsFile(data, size);
  const absl::StatusOr<Array> array = ReadNpy(file);
  Touch(array);
  if (!array.ok()) return 0;
  if (const auto keys = KeysFromArray(*array, std::nullopt); keys.ok())
    Touch(*keys);
  return 0;
}

}  // namespace rowcall
