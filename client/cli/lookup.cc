// rowcall lookup: one query, from a cluster or from files.

#include <cmath>
#include <string>

#include "client/cli/client_flags.h"
#include "client/cli/commands.h"
#include "client/cli/query_flags.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/kernels/scalar.h"
#include "flags/program.h"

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

// Prints `text` once it is long, so that a large reply is never held twice.
void Spill(std::string& text) {
  if (text.size() < (1 << 16)) return;
  flags::Print(text);
  text.clear();
}

// What a reply marks, by the names that --json gives them.
std::vector<std::pair<const char*, std::string>> Marks(const Reply& reply) {
  const Result& result = reply.results.front();
  const std::vector<int64_t> shards(reply.failed_shards.begin(),
                                    reply.failed_shards.end());
  std::vector<std::pair<const char*, std::string>> marks;
  for (const auto& [name, list] : {std::pair{"missing", &result.missing},
                                   {"unavailable", &result.unavailable},
                                   {"failed_shards", &shards}}) {
    if (!list->empty()) marks.emplace_back(name, FormatShape(*list));
  }
  return marks;
}

// The id whose row is line `line` of the result, or else that line's index.
std::string Label(const Query& query, const Dims& shape, int64_t line) {
  if (query.combiner == Combiner::kNone && !query.score_against &&
      query.shape->size() + 1 == shape.size()) {
    if (query.keys.empty()) return std::to_string(query.ids[line]) + ": ";
    const std::string_view key = query.keys[line];
    return (ParseIntegerKey(key) ? std::string(key) : Quote(key)) + ": ";
  }
  if (shape.size() < 2) return "";
  Dims index(shape.size() - 1);
  for (size_t axis = index.size(); axis-- > 0; line /= shape[axis]) {
    index[axis] = line % shape[axis];
  }
  return FormatShape(index) + ": ";
}

// Prints a heading, then a line for each run of the last axis.
void PrintReply(const Query& query, const Reply& reply) {
  const Tensor& values = reply.results.front().values;
  std::string text =
      fmt::format("version {}, {} {}\n", reply.version, Name(values.dtype()),
                  FormatShape(values.shape()));
  const int64_t width = values.rank() == 0 ? 1 : values.shape().back();
  for (int64_t i = 0, size = values.size(); i < size; ++i) {
    if (i % width == 0) text += Label(query, values.shape(), i / width);
    text += FormatValue(values, i, false);
    text += (i + 1) % width == 0 ? '\n' : ' ';
    Spill(text);
  }
  for (const auto& [name, list] : Marks(reply)) {
    text += fmt::format("{}: {}\n", name, list);
  }
  flags::Print(text);
}

// Prints one line of JSON, whose numbers read as doubles are the exact values.
void PrintReplyAsJson(const Reply& reply) {
  const Tensor& values = reply.results.front().values;
  std::string text = fmt::format(
      R"({{"version": {}, "dtype": "{}", "shape": {}, "values": [)",
      reply.version, Name(values.dtype()), FormatShape(values.shape()));
  for (int64_t i = 0, size = values.size(); i < size; ++i) {
    if (i > 0) text += ", ";
    text += FormatValue(values, i, true);
    Spill(text);
  }
  text += "]";
  for (const auto& [name, list] : Marks(reply)) {
    text += fmt::format(R"(, "{}": {})", name, list);
  }
  flags::Print(text + "}\n");
}

}  // namespace

absl::Status RunLookup(flags::CommandLine& line) {
  Request request;
  bool json = false;
  line.Add("--json", &json, "Print the reply as JSON");
  line.Add("--model", "NAME", flags::Text(&request.model),
           "Needless where there is only one");
  line.Add("--version", "N", flags::Integer(&request.version),
           "Read exactly this version");
  line.Add("--min-version", "N", flags::Integer(&request.min_version),
           "Fail if an older version is being served");
  line.Add("--allow-partial", &request.allow_partial,
           "Answer even if shards fail, and mark their ids as unavailable");
  QueryFlags query_flags(line);
  ClientFlags client_flags(line);
  RETURN_IF_ERROR(line.Parse());

  ASSIGN_OR_RETURN(const Query query, query_flags.Build());
  request.queries = {query};
  request.timeout = client_flags.timeout();
  ASSIGN_OR_RETURN(const auto client,
                   client_flags.Open(request.model, request.version));
  ASSIGN_OR_RETURN(const Reply reply, client->Lookup(request));
  if (json) {
    PrintReplyAsJson(reply);
  } else {
    PrintReply(query, reply);
  }
  return absl::OkStatus();
}

}  // namespace rowcall::cli
