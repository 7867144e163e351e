// rowcall lookup: one query, from a cluster or from files.

#include <string>

#include "client/cli/client_flags.h"
#include "client/cli/commands.h"
#include "client/cli/query_flags.h"
#include "client/cli/reply_text.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "flags/program.h"

namespace rowcall::cli {
namespace {

// Prints `text` once it is long, so that a large reply is never held twice.
void Spill(std::string& text) {
  if (text.size() < (1 << 16)) return;
  flags::Print(text);
  text.clear();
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
  flags::Print(text + FormatMarks(reply, false));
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
  flags::Print(text + "]" + FormatMarks(reply, true) + "}\n");
}

}  // namespace

absl::Status RunLookup(flags::CommandLine& line) {
  Request request;
  bool json = false;
  line.Add("--json", &json, "Print the reply as JSON");
  AddRequestFlags(line, &request);
  QueryFlags query_flags(line);
  ClientFlags client_flags(line);
  RETURN_IF_ERROR(line.Parse());

  ASSIGN_OR_RETURN(const Query query, query_flags.Build());
  request.queries = {query};
  ASSIGN_OR_RETURN(const Reply reply, client_flags.Lookup(request));
  if (json) {
    PrintReplyAsJson(reply);
  } else {
    PrintReply(query, reply);
  }
  return absl::OkStatus();
}

}  // namespace rowcall::cli
