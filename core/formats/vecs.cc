#include "core/formats/vecs.h"

#include <cstdint>
#include <cstring>

#include "core/base/status.h"

namespace rowcall {

std::optional<DType> VecsType(std::string_view path) {
  if (HasExtension(path, ".fvecs")) return DType::kFloat32;
  if (HasExtension(path, ".ivecs")) return DType::kInt32;
  if (HasExtension(path, ".bvecs")) return DType::kUInt8;
  return std::nullopt;
}

absl::StatusOr<Array> ReadVecs(const Tensor& file, DType dtype) {
  constexpr int64_t kWidthBytes = sizeof(int32_t);
  const auto width_at = [&](int64_t at) {
    int32_t width = 0;
    if (file.size() - at >= kWidthBytes) {
      std::memcpy(&width, file.data() + at, kWidthBytes);
    }
    return int64_t{width};
  };
  const int64_t width = width_at(0);
  if (width <= 0)
    return InvalidArgument("it does not start with a row's width");
  const auto value_bytes = static_cast<int64_t>(SizeOf(dtype));
  const int64_t row_bytes = kWidthBytes + width * value_bytes;
  const int64_t rows = file.size() / row_bytes;
  Evictor evictor(file);
  for (int64_t row = 1; row < rows; ++row) {
    if (const int64_t other = width_at(row * row_bytes); other != width) {
      return InvalidArgument("row {} has {} values, but row 0 has {}", row,
                             other, width);
    }
    evictor.Passed(file.data() + row * row_bytes);
  }
  if (file.size() % row_bytes != 0) {
    return DataLoss("the file is truncated within row {}, of {} values", rows,
                    width);
  }
  Array array;
  ASSIGN_OR_RETURN(array.values, file.AsStrided(dtype, {rows, width},
                                                {row_bytes, value_bytes},
                                                file.offset() + kWidthBytes));
  return array;
}

}  // namespace rowcall
