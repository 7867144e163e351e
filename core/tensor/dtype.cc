#include "rowcall/dtype.h"

#include <array>

#include "core/base/text.h"

namespace rowcall {
namespace {

constexpr std::array<std::string_view, 10> kDTypeNames = {
    "float16", "bfloat16", "float32", "float64", "int8",
    "uint8",   "int16",    "int32",   "int64",   "bool"};
constexpr std::array<std::string_view, 3> kQuantizationNames = {"none", "q8",
                                                                "q4"};

}  // namespace

std::string_view Name(DType dtype) {
  return kDTypeNames[static_cast<size_t>(dtype)];
}

std::string_view Name(Quantization quantization) {
  return kQuantizationNames[static_cast<size_t>(quantization)];
}

std::optional<DType> ParseDType(std::string_view name) {
  return ParseEnum<DType>(kDTypeNames, name);
}

std::optional<Quantization> ParseQuantization(std::string_view name) {
  return ParseEnum<Quantization>(kQuantizationNames, name);
}

}  // namespace rowcall
