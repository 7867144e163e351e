// The safetensors format: the length of a JSON header as 8 bytes, the header,
// then each tensor's elements in row-major order.

#ifndef ROWCALL_CORE_FORMATS_SAFETENSORS_H_
#define ROWCALL_CORE_FORMATS_SAFETENSORS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/formats/output_file.h"
#include "rowcall/dtype.h"
#include "rowcall/tensor.h"

namespace rowcall {

struct SafetensorsEntry {
  std::string type;  // As the file spells it: "F32", "U64", "F8_E5M2".
  std::optional<DType> dtype;  // Empty for a type that Rowcall lacks.
  Dims shape;
  int64_t offset = 0;  // From the start of the file.
  int64_t bytes = 0;
};

struct SafetensorsHeader {
  std::map<std::string, SafetensorsEntry> tensors;
  std::map<std::string, std::string> metadata;
};

// The offset at which a file's data starts, from its first 8 or more bytes.
absl::StatusOr<int64_t> SafetensorsHeaderSize(std::span<const std::byte> start);

// Parses a file's first SafetensorsHeaderSize() or more bytes, and checks that
// every tensor lies within `file_size`.
absl::StatusOr<SafetensorsHeader> ParseSafetensorsHeader(
    std::span<const std::byte> start, int64_t file_size);

// One tensor as a view of `file`, which is all of the file as from MapFile().
absl::StatusOr<Tensor> ViewSafetensor(const Tensor& file,
                                      const SafetensorsEntry& entry);

// The file of each tensor, from a `model.safetensors.index.json`.
absl::StatusOr<std::map<std::string, std::string>> ParseSafetensorsIndex(
    std::string_view json);

// Streams a file whose shapes are known in advance. Not thread-safe.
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
