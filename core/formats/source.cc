#include "core/formats/source.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/array.h"
#include "core/formats/keys.h"
#include "core/formats/location.h"
#include "core/formats/reader.h"
#include "core/partition/partition.h"
#include "core/tensor/mapped_file.h"

namespace rowcall {
namespace {

// All that the flags say about one table.
struct TableSource {
  std::string locations;
  std::optional<std::string> keys;
  std::optional<Quantization> packed;
  ReadOptions options;
};

using Sources = std::map<std::string, TableSource>;

// The values of a flag that takes NAME=`form`, by name.
absl::StatusOr<std::map<std::string, std::string>> SplitFlag(
    std::string_view flag, std::string_view form,
    const std::vector<std::string>& uses) {
  std::map<std::string, std::string> values;
  for (const std::string& use : uses) {
    const size_t equals = use.find('=');
    if (equals == std::string_view::npos || equals == 0 ||
        equals + 1 == use.size()) {
      return InvalidArgument("{} takes NAME={}, not {}", flag, form,
                             Quote(use));
    }
    const std::string name = use.substr(0, equals);
    if (!values.emplace(name, use.substr(equals + 1)).second) {
      return InvalidArgument("{} is given twice for {}", flag, Quote(name));
    }
  }
  return values;
}

// Hands each value to `set`, which says whether it is valid.
absl::Status ApplyFlag(std::string_view flag, std::string_view form,
                       const std::vector<std::string>& uses, Sources& sources,
                       bool (*set)(const std::string&, TableSource&)) {
  ASSIGN_OR_RETURN(const auto values, SplitFlag(flag, form, uses));
  for (const auto& [name, value] : values) {
    if (!sources.contains(name)) {
      return InvalidArgument("{} names {}, but no --table does", flag,
                             Quote(name));
    }
    if (!set(value, sources[name])) {
      return InvalidArgument("{} takes NAME={}, not {}", flag, form,
                             Quote(fmt::format("{}={}", name, value)));
    }
  }
  return absl::OkStatus();
}

std::optional<char> ParseDelimiter(std::string_view name) {
  constexpr std::array<std::pair<std::string_view, char>, 5> kDelimiters = {
      {{"comma", ','},
       {"semicolon", ';'},
       {"tab", '\t'},
       {"pipe", '|'},
       {"space", ' '}}};
  for (const auto& [known, delimiter] : kDelimiters) {
    if (name == known) return delimiter;
  }
  return std::nullopt;
}

absl::StatusOr<Sources> ParseFlags(const TableFlags& flags) {
  ASSIGN_OR_RETURN(const auto tables,
                   SplitFlag("--table", "FILE[:TENSOR]", flags.tables));
  Sources sources;
  for (const auto& [name, locations] : tables) {
    sources[name] = {.locations = locations, .options = {.table = name}};
  }
  RETURN_IF_ERROR(ApplyFlag("--keys", "FILE[:TENSOR]", flags.keys, sources,
                            [](const std::string& value, TableSource& source) {
                              source.keys = value;
                              source.options.separate_keys = true;
                              return true;
                            }));
  RETURN_IF_ERROR(ApplyFlag("--packed", "q8|q4", flags.packed, sources,
                            [](const std::string& value, TableSource& source) {
                              source.packed = ParseQuantization(value);
                              return source.packed > Quantization::kNone;
                            }));
  RETURN_IF_ERROR(
      ApplyFlag("--header-lines", "COUNT", flags.header_lines, sources,
                [](const std::string& value, TableSource& source) {
                  source.options.header_lines = ParseIntegerKey(value);
                  return source.options.header_lines >= 0;
                }));
  RETURN_IF_ERROR(ApplyFlag("--delimiter", "comma|semicolon|tab|pipe|space",
                            flags.delimiters, sources,
                            [](const std::string& value, TableSource& source) {
                              source.options.delimiter = ParseDelimiter(value);
                              return source.options.delimiter.has_value();
                            }));
  RETURN_IF_ERROR(ApplyFlag("--key-column", "COLUMN|none", flags.key_columns,
                            sources,
                            [](const std::string& value, TableSource& source) {
                              source.options.key_column = value;
                              return true;
                            }));
  RETURN_IF_ERROR(
      ApplyFlag("--key-type", "integer|string", flags.key_types, sources,
                [](const std::string& value, TableSource& source) {
                  source.options.key_type =
                      value == "integer" ? KeyType::kInteger : KeyType::kString;
                  return value == "integer" || value == "string";
                }));
  return sources;
}

absl::StatusOr<std::vector<Array>> ReadParts(const TableSource& source) {
  std::vector<Array> parts;
  for (std::string_view list = source.locations;; list.remove_prefix(1)) {
    ReadOptions options = source.options;
    RETURN_IF_ERROR(TakeLocation(list, options));
    ASSIGN_OR_RETURN(const Tensor file, Tensor::MapFile(options.path));
    absl::StatusOr<Array> part = ReadTableFile(file, options);
    RETURN_IF_ERROR(CheckUnchanged(file));
    if (!part.ok()) return Annotate(part.status(), Quote(options.path));
    parts.push_back(*std::move(part));
    if (list.empty()) return parts;
  }
}

// The keys of parts that each have their own, in the order of the table's rows.
absl::StatusOr<Keys> MergeKeys(const std::vector<Array>& parts,
                               Strategy strategy, int64_t rows) {
  const bool strings = std::ranges::any_of(parts, [](const Array& part) {
    return part.keys.type == KeyType::kString;
  });
  KeyList merged(strings ? KeyType::kString : KeyType::kInteger);
  const Partition partition(strategy, static_cast<int>(parts.size()), rows);
  for (int64_t row = 0; row < rows; ++row) {
    const auto [part, index] = partition.Locate(row);
    const Keys& keys = parts[part].keys;
    RETURN_IF_ERROR(merged.Add(keys.type == KeyType::kString
                                   ? std::string(keys.StringAt(index))
                                   : std::to_string(keys.IntegerAt(index)),
                               row + 1));
  }
  return merged.Finish();
}

// Joins the parts, all but for their keys.
absl::StatusOr<TableData> Join(const std::vector<Array>& parts,
                               const TableSource& source,
                               std::optional<Strategy> strategy) {
  const Array& first = parts[0];
  if (parts.size() > 1 && !strategy) {
    return InvalidArgument(
        "it is in {} parts; say how its rows were split with --parts-strategy "
        "mod or div",
        parts.size());
  }
  TableData data = {.parts_strategy = strategy.value_or(Strategy::kMod),
                    .quantization = source.packed.value_or(first.quantization),
                    .first_key_wins = first.first_key_wins};
  for (const Array& part : parts) {
    const bool keyed = part.keys.type != KeyType::kDense;
    if (keyed && source.keys) {
      return InvalidArgument("its file has keys of its own; leave out --keys");
    }
    if (keyed != (first.keys.type != KeyType::kDense)) {
      return InvalidArgument("some of its parts have keys and some have none");
    }
    if (part.quantization != data.quantization &&
        (part.quantization != Quantization::kNone || !source.packed)) {
      return InvalidArgument(
          "part {} says that its packing is {}, but {} says {}",
          data.parts.size(), Name(part.quantization),
          source.packed ? "--packed" : "part 0", Name(data.quantization));
    }
    data.parts.push_back(part.values);
  }
  return data;
}

absl::StatusOr<TableData> ReadTable(const std::string& name,
                                    const TableSource& source,
                                    std::optional<Strategy> strategy) {
  // Inspect() names the table itself.
  const auto named =
      [&]<typename T>(absl::StatusOr<T> result) -> absl::StatusOr<T> {
    if (!result.ok()) return Annotate(result.status(), "table " + Quote(name));
    return result;
  };
  ASSIGN_OR_RETURN(const std::vector<Array> parts, named(ReadParts(source)));
  ASSIGN_OR_RETURN(TableData data, named(Join(parts, source, strategy)));
  ASSIGN_OR_RETURN(const TableInfo info, Inspect(name, data));

  if (source.keys) {
    ASSIGN_OR_RETURN(
        data.keys, named(ReadKeysAt(*source.keys, source.options, info.rows)));
  } else if (parts.size() == 1) {
    data.keys = parts[0].keys;
  } else if (parts[0].keys.type != KeyType::kDense) {
    for (const Array& part : parts) {
      RETURN_IF_ERROR(
          Inspect(name, {.parts = {part.values}, .keys = part.keys}).status());
    }
    ASSIGN_OR_RETURN(data.keys,
                     named(MergeKeys(parts, data.parts_strategy, info.rows)));
  }
  if (source.options.key_type.value_or(data.keys.type) != data.keys.type) {
    return InvalidArgument(
        "table {}: --key-type applies only to keys that are written as text",
        Quote(name));
  }
  RETURN_IF_ERROR(Inspect(name, data).status());
  return data;
}

}  // namespace

absl::StatusOr<std::map<std::string, TableData>> ReadTables(
    const TableFlags& flags) {
  ASSIGN_OR_RETURN(const Sources sources, ParseFlags(flags));
  std::map<std::string, TableData> tables;
  for (const auto& [name, source] : sources) {
    ASSIGN_OR_RETURN(tables[name],
                     ReadTable(name, source, flags.parts_strategy));
  }
  return tables;
}

absl::Status CheckUnchanged(const std::map<std::string, TableData>& tables) {
  for (const auto& [name, data] : tables) {
    for (const Tensor& part : data.parts) RETURN_IF_ERROR(CheckUnchanged(part));
    // The text of string keys is in the same file as their numbers.
    RETURN_IF_ERROR(CheckUnchanged(data.keys.numbers));
  }
  return absl::OkStatus();
}

absl::StatusOr<Keys> ReadKeys(const std::string& location) {
  return ReadKeysAt(location, {}, std::nullopt);
}

}  // namespace rowcall
