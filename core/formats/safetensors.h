// The safetensors format: the length of a JSON header as 8 bytes, the header,
// then each tensor's elements in row-major order.

#ifndef ROWCALL_CORE_FORMATS_SAFETENSORS_H_
#define ROWCALL_CORE_FORMATS_SAFETENSORS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "core/formats/output_file.h"
#include "rowcall/dtype.h"
#include "rowcall/tensor.h"

namespace rowcall {

bool StartsAsSafetensors(std::string_view bytes);

// Reads one tensor as a view of `file`, with the keys and packing that the
// metadata gives it.
absl::StatusOr<Array> ReadSafetensors(const Tensor& file,
                                      const ReadOptions& options);

// The same from the file, beside `options.path`, that a
// `model.safetensors.index.json` names.
absl::StatusOr<Array> ReadShardedSafetensors(const Tensor& index,
                                             const ReadOptions& options);

// Writes a file without holding its tensors in memory, for which their shapes
// must be known in advance. Call Start(), Write() until every byte is written,
// and Finish(). Not thread-safe.
class SafetensorsWriter {
 public:
  struct Declaration {
    std::string name;
    DType dtype = DType::kFloat32;
    Dims shape;
  };

  // Writes the header, padded to a multiple of 64 bytes. The format allows no
  // gaps, so list wider types first if the tensors are to be aligned.
  static absl::StatusOr<SafetensorsWriter> Start(
      const std::vector<Declaration>& tensors,
      const std::map<std::string, std::string>& metadata, ByteSink sink);

  // Writes the next bytes of the tensors, which follow in declared order.
  absl::Status Write(std::span<const std::byte> bytes);

  // Fails if any declared byte has not been written.
  absl::Status Finish() const;

 private:
  SafetensorsWriter(ByteSink sink, int64_t remaining);

  ByteSink sink_;
  int64_t remaining_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_SAFETENSORS_H_
