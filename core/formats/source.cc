#include "core/formats/source.h"

#include <algorithm>
#include <utility>

#include "core/base/advice.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/folder.h"
#include "core/formats/reader.h"
#include "core/formats/spill.h"
#include "core/partition/partition.h"
#include "core/tensor/mapped_file.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

ReadOptions At(const Location& location, ReadOptions options) {
  options.path = location.path;
  options.tensor = location.tensor;
  return options;
}

absl::StatusOr<Array> ReadPart(const ReadOptions& options) {
  return IsFolder(options.path) ? ReadFolder(options)
                                : ReadFile(ReadTableFile, options);
}

// `column "id" of "items.csv"`.
std::string Within(const std::string& piece, const Location& file) {
  return (piece.empty() ? "" : piece + " of ") + Quote(file.path);
}

void LogImport(const TableInfo& table, const Keys& keys,
               const std::string& values_from, const std::string& keys_from) {
  std::string ids = "no keys, so the ids count the rows from 0";
  if (keys.type != KeyType::kDense) {
    ids = fmt::format("{} keys from {}",
                      keys.type == KeyType::kString ? "string" : "integer",
                      keys_from);
    if (keys.size() > 0) ids += "; the first is " + DescribeKey(keys, 0);
  }
  spdlog::info("table {}: {} rows of shape {} from {}; {}", Quote(table.name),
               table.rows, FormatShape(table.row_shape), values_from, ids);
}

// The keys of parts that each have their own, in the order of the table's rows.
absl::StatusOr<Keys> MergeKeys(const std::vector<Array>& parts,
                               Strategy strategy, int64_t rows) {
  const bool strings = std::ranges::any_of(parts, [](const Array& part) {
    return part.keys.type == KeyType::kString;
  });
  KeyCollector merged(strings ? KeyType::kString : KeyType::kInteger);
  const Partition partition(strategy, static_cast<int>(parts.size()), rows);
  for (int64_t row = 0; row < rows; ++row) {
    const auto [part, index] = partition.Locate(row);
    RETURN_IF_ERROR(merged.AddFrom(parts[part].keys, index));
  }
  return merged.Finish();
}

// Joins the parts, all but for their keys.
absl::StatusOr<TableData> Join(const std::vector<Array>& parts,
                               const TableSource& source) {
  const Array& first = parts[0];
  if (parts.size() > 1 && !source.parts_strategy) {
    return InvalidArgument("it is in {} parts{}", parts.size(),
                           Advise(&Wording::parts_strategy));
  }
  TableData data = {
      .parts_strategy = source.parts_strategy.value_or(Strategy::kMod),
      .quantization = source.packed.value_or(first.quantization),
      .first_key_wins = first.first_key_wins};
  for (const Array& part : parts) {
    const bool keyed = part.keys.type != KeyType::kDense;
    if (keyed && source.keys) {
      return InvalidArgument("its file has keys of its own{}",
                             Advise(&Wording::leave_out_keys));
    }
    if (keyed != (first.keys.type != KeyType::kDense)) {
      return InvalidArgument("some of its parts have keys and some have none");
    }
    if (part.quantization != data.quantization &&
        (part.quantization != Quantization::kNone || !source.packed)) {
      return InvalidArgument(
          "part {} says that its packing is {}, but {} says {}",
          data.parts.size(), Name(part.quantization),
          source.packed ? Advise(&Wording::packed) : "part 0",
          Name(data.quantization));
    }
    data.parts.push_back(part.values);
  }
  return data;
}

absl::StatusOr<TableData> ReadTable(const std::string& name,
                                    const TableSource& source) {
  // For errors other than Inspect()'s, which name the table already.
  const std::string table = "table " + Quote(name);
  const ReadOptions options = {.table = name,
                               .text = source.text,
                               .separate_keys = source.keys.has_value(),
                               .verbose = source.verbose};
  std::vector<Array> parts;
  for (const Location& part : source.parts) {
    ASSIGN_OR_RETURN(parts.emplace_back(),
                     Annotated(ReadPart(At(part, options)), table));
  }
  ASSIGN_OR_RETURN(TableData data, Annotated(Join(parts, source), table));
  ASSIGN_OR_RETURN(const TableInfo info, Inspect(name, data));

  absl::StatusOr<Keys> keys = parts[0].keys;
  std::string keys_from = parts[0].keys_from;
  if (source.keys) {
    ASSIGN_OR_RETURN(
        const KeyFile file,
        Annotated(ReadFile(ReadKeyFile, At(*source.keys, options), info.rows),
                  table));
    keys = file.keys;
    keys_from = Within(file.from, *source.keys) + file.order;
  } else if (parts.size() > 1 && keys->type != KeyType::kDense) {
    for (const Array& part : parts) {
      RETURN_IF_ERROR(
          Inspect(name, {.parts = {part.values}, .keys = part.keys}).status());
    }
    keys = MergeKeys(parts, data.parts_strategy, info.rows);
  }
  ASSIGN_OR_RETURN(data.keys, Annotated(std::move(keys), table));
  if (source.text.key_type.value_or(data.keys.type) != data.keys.type) {
    return InvalidArgument(
        "{}: {} applies only to keys that are written as text", table,
        Advise(&Wording::key_type));
  }
  RETURN_IF_ERROR(Inspect(name, data).status());
  if (source.verbose) {
    std::string values_from = Within(parts[0].values_from, source.parts[0]);
    if (parts.size() > 1) {
      values_from += fmt::format(" and {} more, joined by {}", parts.size() - 1,
                                 Name(data.parts_strategy));
    }
    LogImport(info, data.keys, values_from, keys_from);
  }
  return data;
}

}  // namespace

absl::StatusOr<std::map<std::string, TableData>> ReadTables(
    const TableSources& sources) {
  std::map<std::string, TableData> tables;
  for (const auto& [name, source] : sources) {
    ASSIGN_OR_RETURN(tables[name], ReadTable(name, source));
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

absl::StatusOr<Keys> ReadKeys(const Location& location, ReadOptions options) {
  options.separate_keys = true;
  ASSIGN_OR_RETURN(
      const KeyFile file,
      ReadFile(ReadKeyFile, At(location, std::move(options)), std::nullopt));
  return file.keys;
}

}  // namespace rowcall
