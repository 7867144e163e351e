// rowcall hot: the ids that a cluster is asked for most, and misses most.

#include <algorithm>
#include <cmath>

#include "absl/time/clock.h"
#include "client/cli/commands.h"
#include "client/cli/grid.h"
#include "client/grpc_client/grpc_client.h"
#include "core/base/text.h"
#include "flags/json_ids.h"
#include "flags/program.h"
#include "flags/shared_flags.h"
#include "net/codec/usage_codec.h"
#include "net/transport/dialer.h"
#include "spdlog/spdlog.h"

namespace rowcall::cli {
namespace {

struct HotFlags {
  GrpcClient::Options cluster = {.describe_timeout = absl::Seconds(30)};
  std::string model;
  std::string table;
  int64_t top = 20;
  bool json = false;
};

struct HotTable {
  TableName name;
  int64_t rows = 0;
  TableUsage usage;
};

// The tables being served that the flags ask for.
absl::StatusOr<std::vector<HotTable>> ChooseTables(const HotFlags& given) {
  ASSIGN_OR_RETURN(const auto client, GrpcClient::Create(given.cluster));
  ASSIGN_OR_RETURN(const Description cluster, client->Describe());
  std::vector<TableInfo> candidates;
  std::vector<HotTable> tables;
  for (const ModelInfo& model : cluster.models) {
    if (!given.model.empty() && model.name != given.model) continue;
    for (const TableInfo& table : model.tables) {
      candidates.push_back(table);
      if (!given.table.empty() && table.name != given.table) continue;
      tables.push_back({{model.name, table.name}, table.rows});
    }
  }
  if (cluster.models.empty()) return Unavailable("no model is being served");
  if (candidates.empty()) {
    return NotFound("the cluster has no model {}; it has {}",
                    Quote(given.model),
                    ListNames(cluster.models, &ModelInfo::name));
  }
  if (tables.empty()) {
    return NotFound("the cluster has no table {}; it has {}",
                    Quote(given.table),
                    ListNames(candidates, &TableInfo::name));
  }
  return tables;
}

// Each target adds itself and its peers, unless an earlier one has.
absl::StatusOr<codec::ClusterUsage> AskTargets(
    const GrpcClient::Options& cluster) {
  ASSIGN_OR_RETURN(const Dialer dialer, Dialer::Create(cluster.credentials));
  codec::ClusterUsage sum;
  absl::Status failure;
  for (const std::string& target : cluster.targets) {
    v1::UsageRequest request;
    for (const uint64_t server : sum.counted) request.add_counted(server);
    v1::UsageResponse response;
    absl::Status status =
        dialer.Call({target, target}, codec::kUsageMethod, request, response,
                    absl::Now() + cluster.describe_timeout);
    if (absl::IsUnimplemented(status)) {
      status = absl::UnimplementedError("its release counts no ids");
    }
    if (status.ok()) {
      sum.Add(response);
    } else {
      failure = Annotate(status, target);
      sum.problems.emplace(Message(failure));
    }
  }
  if (!sum.counted.empty()) return sum;
  RETURN_IF_ERROR(failure);
  return Unavailable("no shard server could be counted{}",
                     sum.problems.empty() ? "" : ": " + *sum.problems.begin());
}

double ShareOf(uint64_t count, const TableUsage& usage) {
  return static_cast<double>(count) / static_cast<double>(usage.asked.count);
}

std::string FormatIds(const char* title, const FrequentIds& ids,
                      const TableUsage& usage, int64_t top) {
  Grid grid;
  for (const auto& [id, count] : ids.Top(top)) {
    grid.push_back({std::to_string(count),
                    fmt::format("{:.3g}%", 100 * ShareOf(count, usage)),
                    ShowId(id)});
  }
  if (grid.empty()) return "";
  return fmt::format("  {}:\n{}", title, FormatGrid(grid, "    "));
}

std::string FormatTable(const HotTable& table, int64_t top) {
  const TableUsage& usage = table.usage;
  std::string text =
      fmt::format("\n{} of model {}: ", Printable(table.name.second),
                  Printable(table.name.first));
  if (usage.asked.count == 0) return text + "no lookups\n";
  text += fmt::format("{} ids asked for and {} missed, from a sample of {}\n",
                      usage.asked.count, usage.missed.count, usage.asked.draws);
  if (usage.asked.count > usage.missed.count) {
    text += fmt::format(
        "  the hottest 1% of its {} rows take {:.0f}% of the lookups, and the "
        "hottest 10% take {:.0f}%\n",
        table.rows, 100 * usage.ShareOfHottest(0.01, table.rows),
        100 * usage.ShareOfHottest(0.1, table.rows));
  }
  return text + FormatIds("asked for most", usage.hottest, usage, top) +
         FormatIds("missed most", usage.most_missed, usage, top);
}

nlohmann::ordered_json HotAsJson(const HotTable& table, int64_t top) {
  const TableUsage& usage = table.usage;
  const auto list = [&](const FrequentIds& ids) {
    auto json = nlohmann::ordered_json::array();
    for (const auto& [id, count] : ids.Top(top)) {
      json.emplace_back(flags::IdAsJson(id))["count"] = count;
    }
    return json;
  };
  const auto share = [&](double fraction) {
    return std::round(1000 * usage.ShareOfHottest(fraction, table.rows)) / 1000;
  };
  return {{"model", table.name.first},
          {"name", table.name.second},
          {"rows", table.rows},
          {"asked", usage.asked.count},
          {"missed", usage.missed.count},
          {"samples", usage.asked.draws},
          {"share_of_hottest_1_percent", share(0.01)},
          {"share_of_hottest_10_percent", share(0.1)},
          {"hottest", list(usage.hottest)},
          {"most_missed", list(usage.most_missed)}};
}

}  // namespace

absl::Status RunHot(flags::CommandLine& line) {
  HotFlags given;
  line.Add("TABLE", flags::Text(&given.table), "Show only this table")
      .Optional();
  line.Add("--model", "NAME", flags::Text(&given.model),
           "Show only this model");
  line.Add("--top", "N", flags::Integer(&given.top, 1), "How many ids to list");
  line.Add("--json", &given.json, "Print JSON");
  line.Add("--timeout", "DURATION",
           flags::Duration(&given.cluster.describe_timeout),
           "How long to wait for each answer");
  flags::AddTargetFlags(line, &given.cluster.targets,
                        &given.cluster.credentials);
  RETURN_IF_ERROR(line.Parse());

  ASSIGN_OR_RETURN(std::vector<HotTable> tables, ChooseTables(given));
  ASSIGN_OR_RETURN(codec::ClusterUsage sum, AskTargets(given.cluster));
  for (const std::string& problem : sum.problems) {
    spdlog::warn("not counted: {}", Printable(problem));
  }
  for (HotTable& table : tables) {
    table.usage = std::move(sum.usage.tables[table.name]);
  }
  const size_t servers = sum.counted.size();
  if (!given.json) {
    flags::Print(fmt::format("the last {} s, on {} server{}\n", sum.seconds,
                             servers, servers == 1 ? "" : "s"));
    for (const HotTable& table : tables) {
      flags::Print(FormatTable(table, given.top));
    }
    return absl::OkStatus();
  }
  auto list = nlohmann::ordered_json::array();
  for (const HotTable& table : tables) {
    list.push_back(HotAsJson(table, given.top));
  }
  flags::Print(flags::JsonLine({{"seconds", sum.seconds},
                                {"servers", servers},
                                {"not_counted", sum.problems},
                                {"tables", list}}));
  return absl::OkStatus();
}

}  // namespace rowcall::cli
