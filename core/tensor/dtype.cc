#include "rowcall/dtype.h"

#include <algorithm>
#include <array>

namespace rowcall {
namespace {

constexpr std::array<std::string_view, 10> kDTypeNames = {
    "float16", "bfloat16", "float32", "float64", "int8",
    "uint8",   "int16",    "int32",   "int64",   "bool"};
constexpr std::array<std::string_view, 3> kQuantizationNames = {"none", "q8",
                                                                "q4"};

template <typename Enum, typename Names>
std::optional<Enum> Find(const Names& names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

std::string_view Name(DType dtype) {
  return kDTypeNames[static_cast<size_t>(dtype)];
}

std::string_view Name(Quantization quantization) {
  return kQuantizationNames[static_cast<size_t>(quantization)];
}

std::optional<DType> ParseDType(std::string_view name) {
  return Find<DType>(kDTypeNames, name);
}

std::optional<Quantization> ParseQuantization(std::string_view name) {
  return Find<Quantization>(kQuantizationNames, name);
}

}  // namespace rowcall
