// rowcall create: a table of random rows.

#include "client/cli/commands.h"
#include "core/base/text.h"
#include "core/formats/synthetic.h"
#include "flags/program.h"

namespace rowcall::cli {
namespace {

// A dtype, or a quantisation.
flags::Value StorageType(RowFormat* format) {
  return {[=](std::string_view text) {
            if (const auto dtype = ParseDType(text)) {
              format->dtype = *dtype;
            } else if (const auto packing = ParseQuantization(text)) {
              format->quantization = *packing;
            } else {
              return InvalidArgument(
                  "{} is not a type such as float32, bfloat16, int8, q8 or q4",
                  Quote(text));
            }
            return absl::OkStatus();
          },
          std::string(Name(format->dtype))};
}

}  // namespace

absl::Status RunCreate(flags::CommandLine& line) {
  std::string path;
  int64_t rows = 0;
  SyntheticTable table;
  line.Add("FILE", flags::Text(&path),
           "The .npy or .safetensors file to write or replace");
  line.Add("--rows", "N", flags::Integer(&rows, 0), "How many rows").Required();
  line.Add("--dim", "D", flags::Integer(&table.format.width, 1, 1 << 24),
           "How many values in each")
      .Required();
  line.Add("--dtype", "TYPE", StorageType(&table.format),
           "Their type, or q8 or q4 for quantised rows");
  line.Add("--init", "uniform|normal",
           flags::Choice(&table.init, {{"uniform", Init::kUniform},
                                       {"normal", Init::kNormal}}),
           "Their distribution");
  line.Add("--seed", "S", flags::Integer(&table.seed),
           "With its number, decides each row (default 0)");
  RETURN_IF_ERROR(line.Parse());

  RETURN_IF_ERROR(WriteSyntheticFile(table, rows, path));
  flags::Print(fmt::format(
      "{}: {} rows of {} values, {}\n", path, rows, table.format.width,
      FormatBytes(rows * static_cast<int64_t>(table.format.bytes()))));
  return absl::OkStatus();
}

}  // namespace rowcall::cli
