#ifndef ROWCALL_DTYPE_H_
#define ROWCALL_DTYPE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace rowcall {

// The type of a tensor's elements. All are little-endian.
enum class DType : uint8_t {
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kInt8,
  kUInt8,
  kInt16,
  kInt32,
  kInt64,
  kBool,
};

// Row-wise quantisation in PyTorch's packed layouts. A value is
// `code * scale + bias`.
enum class Quantization : uint8_t {
  kNone,
  kQ8,  // A byte a value, then scale and bias as float32.
  kQ4,  // Two values a byte, low nibble first, then scale and bias as float16.
};

constexpr size_t SizeOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat64:
    case DType::kInt64:
      return 8;
    case DType::kFloat32:
    case DType::kInt32:
      return 4;
    case DType::kFloat16:
    case DType::kBFloat16:
    case DType::kInt16:
      return 2;
    default:
      return 1;
  }
}

constexpr bool IsFloating(DType dtype) { return dtype <= DType::kFloat64; }

// The names that users type: "float32", "bfloat16", "q8" and so on.
std::string_view Name(DType dtype);
std::string_view Name(Quantization quantization);
std::optional<DType> ParseDType(std::string_view name);
std::optional<Quantization> ParseQuantization(std::string_view name);

}  // namespace rowcall

#endif  // ROWCALL_DTYPE_H_
