// rowcall describe: what is served, and what each server holds.

#include "absl/time/time.h"
#include "client/cli/client_flags.h"
#include "client/cli/commands.h"
#include "client/cli/grid.h"
#include "client/cli/table_json.h"
#include "core/base/text.h"
#include "core/partition/partition.h"
#include "core/repository/publish.h"
#include "flags/program.h"
#include "nlohmann/json.hpp"

namespace rowcall::cli {
namespace {

using Json = nlohmann::ordered_json;

Json ToJson(const ModelInfo& model) {
  Json tables = Json::array();
  for (const TableInfo& table : model.tables) {
    tables.push_back(TableAsJson(table));
  }
  return {{"name", model.name},
          {"version", model.version},
          {"content_id", model.content_id},
          {"created_unix", model.created_unix},
          {"metadata", model.metadata},
          {"tables", tables}};
}

Json ToJson(const ModelStatus& model) {
  Json refused = Json::object();
  for (const auto& [version, reason] : model.refused) {
    refused[std::to_string(version)] = reason;
  }
  Json tables = Json::array();
  for (const TableHolding& table : model.tables) {
    tables.push_back({{"name", table.name},
                      {"rows", table.rows},
                      {"bytes", table.bytes},
                      {"mirrored", table.mirrored},
                      {"storage", table.on_disk ? "disk" : "memory"},
                      {"disk_bytes", table.disk_bytes}});
  }
  return {{"name", model.name}, {"serving", model.serving},
          {"next", model.next}, {"loading", model.loading},
          {"held", model.held}, {"refused", refused},
          {"tables", tables}};
}

std::string FormatAsJson(const Description& description) {
  Json models = Json::array();
  for (const auto& model : description.models) models.push_back(ToJson(model));
  Json servers = Json::array();
  for (const ServerInfo& server : description.servers) {
    Json statuses = Json::array();
    for (const auto& model : server.models) statuses.push_back(ToJson(model));
    servers.push_back(
        {{"address", server.address},
         {"shard", server.shard < 0 ? Json() : Json(server.shard)},
         {"ready", server.ready},
         {"problem", server.problem},
         {"transport", server.transport},
         {"models", statuses}});
  }
  const Json json = {{"shards", description.shards},
                     {"strategy", Name(description.strategy)},
                     {"max_ids", description.limits.max_ids},
                     {"max_reply_bytes", description.limits.max_reply_bytes},
                     {"models", models},
                     {"servers", servers}};
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string Format(const ModelInfo& model) {
  std::string text =
      fmt::format("model {}, version {}", Printable(model.name), model.version);
  if (model.created_unix != 0) {
    text += absl::FormatTime(", published %Y-%m-%d %H:%M:%S UTC",
                             absl::FromUnixSeconds(model.created_unix),
                             absl::UTCTimeZone());
  }
  text += "\n";
  for (const auto& [key, value] : model.metadata) {
    text += fmt::format("  {} = {}\n", Printable(key), Printable(value));
  }
  Grid grid = {{"TABLE", "SHAPE", "TYPE", "KEYS"}};
  for (const TableInfo& table : model.tables) {
    grid.push_back({Printable(table.name), FormatShape(FullShape(table)),
                    std::string(Name(StoredType::Of(table))),
                    KeyTypeName(table.key_type)});
  }
  return text + FormatGrid(grid, "  ");
}

std::string Format(const ModelStatus& model) {
  std::string text = "  model " + Printable(model.name) + ": ";
  text += model.serving == 0 ? "serving nothing yet"
                             : fmt::format("serving {}", model.serving);
  if (model.next > model.serving) text += fmt::format(", next {}", model.next);
  if (model.loading != 0) text += fmt::format(", loading {}", model.loading);
  if (model.held != std::vector{model.serving} && !model.held.empty()) {
    text += ", holding";
    for (const uint64_t held : model.held) text += fmt::format(" {}", held);
  }
  text += "\n";
  for (const auto& [version, reason] : model.refused) {
    text += fmt::format("    refused {}: {}\n", version, Printable(reason));
  }
  Grid grid;
  for (const TableHolding& table : model.tables) {
    std::string size = FormatBytes(table.bytes) + " in memory";
    if (table.on_disk)
      size.insert(0, FormatBytes(table.disk_bytes) + " on disk, ");
    grid.push_back({Printable(table.name), fmt::format("{} rows", table.rows),
                    size, table.mirrored ? "mirrored" : ""});
  }
  return text + FormatGrid(grid, "    ");
}

std::string Format(const ServerInfo& server) {
  std::string text = "server " + Printable(server.address);
  if (server.shard >= 0) text += fmt::format(", shard {}", server.shard);
  if (server.problem.empty()) {
    text += server.ready ? ": ready\n" : ": not ready\n";
  } else {
    text += ": " + Printable(server.problem) + "\n";
  }
  if (!server.transport.empty()) {
    text += "  transport: " + Printable(server.transport) + "\n";
  }
  for (const ModelStatus& model : server.models) text += Format(model);
  return text;
}

std::string Format(const Description& description) {
  std::string text =
      fmt::format("{} shard{} ({}); at most {} ids and {} of reply a request\n",
                  description.shards, description.shards == 1 ? "" : "s",
                  Name(description.strategy), description.limits.max_ids,
                  FormatBytes(description.limits.max_reply_bytes));
  if (description.models.empty()) text += "\nno model is being served\n";
  for (const auto& model : description.models) text += "\n" + Format(model);
  for (const auto& server : description.servers) text += "\n" + Format(server);
  return text;
}

// A server may know of a model that is not being served yet.
absl::Status KeepOnly(const std::string& model, Description& description) {
  const std::string served = ListNames(description.models, &ModelInfo::name);
  const auto other = [&](const auto& one) { return one.name != model; };
  std::erase_if(description.models, other);
  bool known = !description.models.empty();
  for (ServerInfo& server : description.servers) {
    std::erase_if(server.models, other);
    known |= !server.models.empty();
  }
  if (known) return absl::OkStatus();
  return NotFound("there is no model {}; the models are {}", Quote(model),
                  served);
}

}  // namespace

absl::Status RunDescribe(flags::CommandLine& line) {
  bool json = false;
  std::string model;
  line.Add("--json", &json, "Print JSON");
  line.Add("--model", "NAME", flags::Text(&model), "Only this model");
  ClientFlags client_flags(line);
  RETURN_IF_ERROR(line.Parse());

  ASSIGN_OR_RETURN(const auto client, client_flags.Open(model));
  ASSIGN_OR_RETURN(Description description, client->Describe());
  if (!model.empty()) RETURN_IF_ERROR(KeepOnly(model, description));
  flags::Print(json ? FormatAsJson(description) : Format(description));
  return absl::OkStatus();
}

}  // namespace rowcall::cli
