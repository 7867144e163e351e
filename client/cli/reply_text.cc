#include "client/cli/reply_text.h"

#include <cmath>
#include <utility>
#include <vector>

#include "core/base/text.h"
#include "core/kernels/scalar.h"
#include "fmt/format.h"

namespace rowcall::cli {
namespace {

using kernels::Read;

std::string FormatFloat(double value, bool as_double, bool json) {
  if (!std::isfinite(value)) {
    const char* name =
        std::isnan(value) ? "NaN" : (value > 0 ? "Infinity" : "-Infinity");
    return json ? Quote(name) : name;
  }
  std::string text = as_double || json
                         ? fmt::format("{}", value)
                         : fmt::format("{}", static_cast<float>(value));
  // Without a point it would be read as an integer, and -0 would lose its sign.
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return text;
}

}  // namespace

std::string FormatValue(const Tensor& values, int64_t index, bool json) {
  const std::byte* address = values.data() + index * SizeOf(values.dtype());
  switch (values.dtype()) {
    case DType::kInt8:
      return std::to_string(Read<int8_t>(address));
    case DType::kUInt8:
      return std::to_string(Read<uint8_t>(address));
    case DType::kInt16:
      return std::to_string(Read<int16_t>(address));
    case DType::kInt32:
      return std::to_string(Read<int32_t>(address));
    case DType::kInt64:
      return std::to_string(Read<int64_t>(address));
    case DType::kBool:
      return Read<uint8_t>(address) != 0 ? "true" : "false";
    case DType::kFloat16:
      return FormatFloat(kernels::FromFloat16(Read<uint16_t>(address)), false,
                         json);
    case DType::kBFloat16:
      return FormatFloat(kernels::FromBFloat16(Read<uint16_t>(address)), false,
                         json);
    case DType::kFloat32:
      return FormatFloat(Read<float>(address), false, json);
    default:
      return FormatFloat(Read<double>(address), true, json);
  }
}

std::string FormatMarks(const Reply& reply, bool json) {
  const Result& result = reply.results.front();
  const std::vector<int64_t> shards(reply.failed_shards.begin(),
                                    reply.failed_shards.end());
  std::string text;
  for (const auto& [name, list] : {std::pair{"missing", &result.missing},
                                   {"unavailable", &result.unavailable},
                                   {"failed_shards", &shards}}) {
    if (list->empty()) continue;
    text += json ? fmt::format(R"(, "{}": {})", name, FormatShape(*list))
                 : fmt::format("{}: {}\n", name, FormatShape(*list));
  }
  return text;
}

}  // namespace rowcall::cli
