#include "core/formats/json_keys.h"

#include <string>
#include <string_view>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/json_walk.h"
#include "core/formats/text/key_list.h"
#include "core/formats/text/row_numbers.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

// An object's names or its values. Only the end shows which of them are the
// keys, so each is kept both ways.
struct Side {
  absl::Status Add(const JsonToken& token) {
    range.Add(token.text);
    if (range.whole()) RETURN_IF_ERROR(numbers.Add(token.text, token.line));
    return keys.Add(token.text, token.line);
  }

  std::string_view name;
  KeyList keys;
  NumberRange range;
  KeyList numbers{KeyType::kInteger};
};

// The side that has the row numbers.
absl::StatusOr<Side*> FindNumbers(Side& names, Side& values) {
  for (const int64_t first : {0, 1}) {
    const bool by_name = names.range.CountsFrom(first);
    const bool by_value = values.range.CountsFrom(first);
    if (by_name && by_value &&
        !(names.range.ascending() && values.range.ascending())) {
      return InvalidArgument(
          "both its names and its values could be the row numbers; save the "
          "keys as a JSON list, in the order of the rows");
    }
    if (by_name || by_value) return by_value ? &values : &names;
  }
  return InvalidArgument(
      "neither its names nor its values number the rows from 0 to {}{}",
      names.range.size() - 1, values.range.Hint("its values"));
}

}  // namespace

absl::StatusOr<KeyFile> ReadJsonKeys(const Tensor& text,
                                     const ReadOptions& options,
                                     std::optional<int64_t> rows) {
  using Kind = JsonToken::Kind;
  Side names = {"names", KeyList(options.text.key_type)};
  Side values = {"values", KeyList(options.text.key_type)};
  const auto visit = [&](const JsonToken& token) -> absl::Status {
    const bool key = token.kind == Kind::kString || token.kind == Kind::kNumber;
    if (token.depth == 0 && !key) return absl::OkStatus();
    if (token.kind == Kind::kName) return names.Add(token);
    if (token.depth == 1 && key) return values.Add(token);
    return InvalidArgument(
        "line {}: keys in JSON are a flat list, or an object between keys and "
        "row numbers, and {} has no place in those{}",
        token.line, Quote(token.text),
        names.range.size() > 0 ? "; choose a member as FILE:MEMBER" : "");
  };
  RETURN_IF_ERROR(WalkJson(text, options, visit).status());
  if (const int64_t count = values.range.size(); rows && count != rows) {
    return InvalidArgument(
        "it has {} keys for {} rows{}", count, *rows,
        names.range.size() > 0 ? values.range.Hint("its values") : "");
  }

  KeyFile file = {.from = "the JSON list"};
  Side* numbers = nullptr;
  if (names.range.size() > 0) {
    if (options.deleting) {
      return InvalidArgument("it is a JSON object; give the keys as a list");
    }
    ASSIGN_OR_RETURN(numbers, FindNumbers(names, values));
  }
  Side& keys = numbers == &values ? names : values;
  if (numbers != nullptr && numbers->range.CountsFrom(0) &&
      keys.range.CountsFrom(1)) {
    spdlog::warn(
        "{}: its {} are read as keys, but could be row numbers that count from "
        "1; if they are, save the keys as a JSON list, in the order of the "
        "rows",
        Quote(options.path), keys.name);
  }
  if (rows) RETURN_IF_ERROR(keys.keys.CheckNotMangled(options));
  ASSIGN_OR_RETURN(file.keys, keys.keys.Finish());
  if (numbers == nullptr) return file;
  file.from = fmt::format("the JSON {}", keys.name);
  return PlaceKeys(file, numbers->numbers, numbers->range,
                   fmt::format("its {}", numbers->name));
}

}  // namespace rowcall
