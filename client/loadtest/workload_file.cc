#include "client/loadtest/workload_file.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/json_limits.h"
#include "core/formats/synthetic.h"
#include "core/formats/text/lines.h"
#include "core/formats/text/text_file.h"
#include "nlohmann/json.hpp"

namespace rowcall::loadtest {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using BuiltIn = std::pair<std::string_view, std::string_view>;

constexpr std::array kBuiltIn = {
#include "built_in_workloads.inc"
};

absl::StatusOr<Json> ParseJson(std::string_view text) try {
  RETURN_IF_ERROR(CheckJsonLimits(text));
  // The parser would let the second of two equal keys win in silence.
  std::vector<std::set<std::string>> keys;
  absl::Status status;
  const auto watch = [&](int depth, Json::parse_event_t event, Json& parsed) {
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key &&
        !keys.back().insert(parsed.get<std::string>()).second) {
      status.Update(InvalidArgument("{} is given twice in one object",
                                    Quote(parsed.get<std::string>())));
    }
    if (depth > 8) status.Update(InvalidArgument("it is nested too deeply"));
    return true;
  };
  Json json = Json::parse(text, watch, true, /*ignore_comments=*/true);
  RETURN_IF_ERROR(status);
  return json;
} catch (const Json::exception& error) {
  const std::string_view what = error.what();
  return InvalidArgument("it is not JSON: {}",
                         Quote(what.substr(what.find("] ") + 2)));
}

// A value as it would be typed after a flag.
std::string AsText(const Json& value, char separator) {
  if (value.is_string()) return value;
  if (value.is_array() && value.size() == 2) {
    return AsText(value[0], separator) + separator +
           AsText(value[1], separator);
  }
  if (value.is_number_float()) {
    const double number = value;
    if (number == std::round(number) && std::abs(number) < 0x1p53) {
      return std::to_string(std::llround(number));
    }
  }
  return value.dump();
}

absl::Status SetFields(const Json& object, QuerySpec& spec) {
  if (!object.is_object()) return InvalidArgument("it is not an object");
  for (const auto& [name, value] : object.items()) {
    if (value.is_null()) continue;
    RETURN_IF_ERROR(
        SetField(name, AsText(value, name == "bag" ? '-' : ':'), spec));
  }
  return absl::OkStatus();
}

// The first query of `table` that says how to create it.
absl::StatusOr<QuerySpec> Recipe(const Workload& workload,
                                 const std::string& table) {
  if (table.find('/') != std::string::npos || table.starts_with('.')) {
    return InvalidArgument("table {} cannot name a file", Quote(table));
  }
  for (const QuerySpec& spec : workload.queries) {
    if (spec.fixed.table == table && spec.rows > 0 && spec.dim > 0) return spec;
  }
  return InvalidArgument(
      "to create table {}, the workload needs its rows and dim", Quote(table));
}

}  // namespace

absl::StatusOr<Workload> ParseWorkload(std::string_view json) {
  ASSIGN_OR_RETURN(Json top, ParseJson(json));
  if (!top.contains("queries") || !top["queries"].is_array() ||
      top["queries"].empty()) {
    return InvalidArgument(
        R"(it has no list of queries, as in {{"queries": [{{"table": "items"}}]}})");
  }
  Workload workload;
  if (top["name"].is_string()) workload.name = top["name"];
  const Json queries = std::move(top["queries"]);
  for (const char* key : {"name", "description", "queries"}) top.erase(key);

  QuerySpec defaults;
  RETURN_IF_ERROR(SetFields(top, defaults));
  for (const Json& query : queries) {
    QuerySpec& spec = workload.queries.emplace_back(defaults);
    absl::Status status = SetFields(query, spec);
    if (status.ok() && spec.fixed.table.empty()) {
      status = InvalidArgument("it names no table");
    }
    RETURN_IF_ERROR(
        Annotate(status, fmt::format("query {}", workload.queries.size() - 1)));
  }
  return workload;
}

absl::StatusOr<Workload> ReadWorkload(const std::string& name) {
  // --create may well have made a folder of the same name.
  std::error_code ignored;
  if (!fs::exists(name, ignored) || fs::is_directory(name, ignored)) {
    std::string names;
    for (const auto& [built_in, json] : kBuiltIn) {
      if (built_in == absl::AsciiStrToLower(name)) return ParseWorkload(json);
      names += fmt::format("{}{}", names.empty() ? "" : ", ", built_in);
    }
    return NotFound("workload {} is neither a file nor one of {}", Quote(name),
                    names);
  }

  ASSIGN_OR_RETURN(const Tensor text, ReadTextFile(name));
  absl::StatusOr<Workload> workload = ParseWorkload(Lines(text).rest());
  RETURN_IF_ERROR(Annotate(workload.status(), "workload " + Quote(name)));
  const fs::path path = name;
  if (workload->name.empty()) workload->name = path.stem();
  for (QuerySpec& spec : workload->queries) {
    if (!spec.replay.empty()) spec.replay = path.parent_path() / spec.replay;
  }
  return workload;
}

absl::StatusOr<std::vector<std::string>> CreateTables(
    const Workload& workload, const std::string& directory, int64_t max_rows,
    uint64_t seed) {
  std::vector<QuerySpec> recipes;
  double bytes = 0;
  for (const std::string& table : workload.Tables()) {
    ASSIGN_OR_RETURN(QuerySpec spec, Recipe(workload, table));
    spec.rows = std::min(spec.rows, max_rows);
    bytes += static_cast<double>(spec.rows) *
             static_cast<double>(spec.dim * SizeOf(spec.storage));
    recipes.push_back(std::move(spec));
  }

  std::error_code error;
  fs::create_directories(directory, error);
  if (error) {
    return FailedPrecondition("cannot create {}: {}", Quote(directory),
                              error.message());
  }
  const auto available =
      static_cast<double>(fs::space(directory, error).available);
  if (bytes > available) {
    return ResourceExhausted(
        "the tables take {:.1f} GB and {} has {:.1f} GB free; cap them with "
        "--max-rows",
        bytes / 1e9, Quote(directory), available / 1e9);
  }

  std::vector<std::string> tables;
  for (const QuerySpec& spec : recipes) {
    // .npy has no bfloat16.
    const char* suffix =
        spec.storage == DType::kBFloat16 ? ".safetensors" : ".npy";
    const std::string path = fs::path(directory) / (spec.fixed.table + suffix);
    const RowFormat format{spec.storage, Quantization::kNone,
                           static_cast<size_t>(spec.dim)};
    RETURN_IF_ERROR(
        WriteSyntheticFile({format, Init::kUniform, seed++}, spec.rows, path));
    tables.push_back(spec.fixed.table + '=' + path);
  }
  return tables;
}

}  // namespace rowcall::loadtest
