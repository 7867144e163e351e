#include "core/formats/json_table.h"

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/json_walk.h"
#include "core/formats/spill.h"
#include "core/formats/text/column_names.h"
#include "core/formats/text/key_list.h"
#include "core/formats/text/numbers.h"
#include "core/formats/text/row_numbers.h"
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
  std::string column_name;  // A key that reads like the name of a column.
  NumberRange firsts;       // Of the rows, as they are spelled.
  bool fractions = false;
  const auto visit = [&](const JsonToken& token) -> absl::Status {
    const auto [kind, spelling, depth, line] = token;
    if (depth == 2 && kind == Kind::kNumber) {
      const std::optional<float> value = ParseNumber(spelling, '.');
      if (!value) {
        return Annotate(NotANumber(spelling, '.'),
                        fmt::format("line {}", line));
      }
      if (in_row++ == 0) firsts.Add(IsInteger(spelling) ? spelling : "");
      fractions = fractions || !IsInteger(spelling);
      return values.AppendValues<float>({&*value, 1});
    }
    if (depth == 2 && (kind == Kind::kString || kind == Kind::kOther)) {
      return InvalidArgument(
          "line {}: row {} has {} in place of a number{}", line, rows,
          Quote(spelling),
          keyed ? "; if that list is no row, choose a member as FILE:MEMBER"
                : "");
    }
    if (depth == 1 && kind == Kind::kName) {
      if (ClassifyName(spelling) == KeyName::kId) column_name = spelling;
      return keys.Add(spelling, line);
    }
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
  ASSIGN_OR_RETURN(const auto other_lists, WalkJson(text, options, visit));
  if (rows == 0) return InvalidArgument("its JSON has no vectors");

  Array array = {.values_from = options.tensor.empty()
                                    ? "the JSON lists"
                                    : "member " + Quote(options.tensor)};
  ASSIGN_OR_RETURN(array.values, values.Finish(DType::kFloat32, {rows, width}));
  if (keyed) {
    RETURN_IF_ERROR(keys.CheckNotMangled(options));
    ASSIGN_OR_RETURN(array.keys, keys.Finish());
    array.keys_from = "the names of the lists";
  }
  if (!column_name.empty()) {
    spdlog::warn("{}: {} could name a column, but each list is read as a row",
                 Quote(options.path), Quote(column_name));
  }
  if (keyed || options.separate_keys) return array;
  if (!other_lists.empty()) {
    spdlog::warn("{}: ignoring the lists {}, which could be ids",
                 Quote(options.path), ListNames(other_lists, std::identity()));
  }
  if (fractions && firsts.whole() && firsts.lowest() < firsts.highest()) {
    spdlog::warn(
        "{}: the whole number that starts each vector could be an id, but is "
        "read as a value; for keys, save an object from key to vector",
        Quote(options.path));
  }
  return array;
}

}  // namespace rowcall
