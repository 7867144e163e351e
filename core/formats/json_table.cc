#include "core/formats/json_table.h"

#include <cstdint>
#include <optional>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/json_walk.h"
#include "core/formats/spill.h"
#include "core/formats/text/column_names.h"
#include "core/formats/text/key_list.h"
#include "core/formats/text/numbers.h"
#include "spdlog/spdlog.h"

namespace rowcall {

absl::StatusOr<Array> ReadJsonTable(const Tensor& text,
                                    const ReadOptions& options) {
  using Kind = JsonToken::Kind;
  KeyList keys(options.text.key_type);
  Spill values;
  bool keyed = false;
  int64_t rows = 0;
  int64_t width = 0;
  int64_t in_row = 0;
  const auto visit = [&](const JsonToken& token) -> absl::Status {
    const auto [kind, spelling, depth, line] = token;
    if (depth == 2 && kind == Kind::kNumber) {
      const std::optional<float> value = ParseNumber(spelling, '.');
      if (!value) {
        return Annotate(NotANumber(spelling, '.'),
                        fmt::format("line {}", line));
      }
      ++in_row;
      return values.AppendValues<float>({&*value, 1});
    }
    if (depth == 1 && kind == Kind::kName) return keys.Add(spelling, line);
    if (depth == 1 && kind == Kind::kEnd) {
      if (rows++ == 0) width = in_row;
      if (in_row == width) return absl::OkStatus();
      return InvalidArgument("line {}: row {} has {} values, but row 0 has {}",
                             line, rows - 1, in_row, width);
    }
    in_row = 0;
    keyed |= depth == 0 && kind == Kind::kObject;
    if (depth == 0 || (depth == 1 && kind == Kind::kList)) {
      return absl::OkStatus();
    }
    return InvalidArgument(
        "line {}: a table in JSON is an object from key to vector or a list of "
        "vectors, and {} has no place in those; choose a member as "
        "FILE:MEMBER, or save records as JSON Lines for `python -m rowcall "
        "convert`",
        line, Quote(spelling));
  };
  RETURN_IF_ERROR(WalkJson(text, options, visit));
  if (rows == 0) return InvalidArgument("its JSON has no vectors");

  Array array = {.values_from = options.tensor.empty()
                                    ? "the JSON lists"
                                    : "member " + Quote(options.tensor)};
  ASSIGN_OR_RETURN(array.values, values.Finish(DType::kFloat32, {rows, width}));
  if (keyed) {
    RETURN_IF_ERROR(keys.CheckNotMangled(options));
    ASSIGN_OR_RETURN(array.keys, keys.Finish());
    array.keys_from = "the names of the lists";
    if (array.keys.type == KeyType::kString &&
        ClassifyName(array.keys.StringAt(0)) == KeyName::kId) {
      spdlog::warn("{}: {} could name a column, but each list is read as a row",
                   Quote(options.path), DescribeKey(array.keys, 0));
    }
  }
  return array;
}

}  // namespace rowcall
