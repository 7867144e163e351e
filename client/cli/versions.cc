// rowcall versions and verify: what a repository holds, and whether it is
// sound.

#include <nlohmann/json.hpp>

#include "absl/time/time.h"
#include "client/cli/commands.h"
#include "client/cli/grid.h"
#include "client/cli/repository_flags.h"
#include "core/base/text.h"
#include "core/repository/publish.h"
#include "core/repository/verify.h"
#include "flags/json_ids.h"
#include "flags/program.h"

namespace rowcall::cli {
namespace {

using Json = nlohmann::ordered_json;

// The chosen model's versions, or those of every model that has had any.
absl::StatusOr<std::map<std::string, VersionList>> ListChosen(
    const ModelPath& chosen) {
  RETURN_IF_ERROR(ReadRepositoryId(chosen.repository).status());
  std::vector<std::string> names = {chosen.model};
  if (chosen.model.empty()) {
    ASSIGN_OR_RETURN(names, ListModels(chosen.repository));
  }
  std::map<std::string, VersionList> models;
  for (const std::string& name : names) {
    ASSIGN_OR_RETURN(VersionList list, ListVersions({chosen.repository, name}));
    if (list.highest != 0) models[name] = std::move(list);
  }
  if (models.empty() && !chosen.model.empty()) return NoSuchModel(chosen);
  return models;
}

// Whether a version that was listed has been pruned since.
bool IsGone(const ModelPath& path, uint64_t version) {
  return absl::IsNotFound(ReadVersion(path, version).status());
}

std::string SummarizeTables(const ModelInfo& model) {
  constexpr size_t kMostShown = 3;
  if (model.tables.size() > kMostShown) {
    return fmt::format("{} tables", model.tables.size());
  }
  std::string text;
  for (const TableInfo& table : model.tables) {
    Dims shape = table.row_shape;
    shape.insert(shape.begin(), table.rows);
    text += fmt::format("{}{} {} {}", text.empty() ? "" : ", ", table.name,
                        Name(StoredType::Of(table)), FormatShape(shape));
  }
  return text;
}

std::vector<std::string> AsCells(const VersionInfo& version) {
  const ModelInfo& model = version.model;
  std::string kind(Name(version.kind));
  if (version.kind == VersionKind::kRollback) {
    kind += fmt::format(" to {}", version.same_as);
  }
  std::string metadata;
  for (const auto& [key, value] : model.metadata) {
    metadata += fmt::format("{}{}={}", metadata.empty() ? "" : " ",
                            Printable(key), Printable(value));
  }
  return {model.name,
          std::to_string(model.version),
          kind,
          absl::FormatTime("%Y-%m-%dT%H:%M:%SZ",
                           absl::FromUnixSeconds(model.created_unix),
                           absl::UTCTimeZone()),
          SummarizeTables(model),
          metadata};
}

Json AsJson(const VersionInfo& version) {
  const ModelInfo& model = version.model;
  Json json = {{"model", model.name},
               {"version", model.version},
               {"kind", Name(version.kind)},
               {"created_unix", model.created_unix},
               {"content_id", model.content_id},
               {"metadata", model.metadata}};
  if (version.same_as != 0) json["same_as"] = version.same_as;
  for (const TableInfo& table : model.tables) {
    json["tables"].push_back({{"name", table.name},
                              {"dtype", Name(StoredType::Of(table))},
                              {"rows", table.rows},
                              {"row_shape", table.row_shape}});
  }
  return json;
}

}  // namespace

absl::Status RunVersions(flags::CommandLine& line) {
  RepositoryFlags given = {.path = {.model = ""}};
  AddRepositoryFlags(line, &given);
  RETURN_IF_ERROR(line.Parse());

  ASSIGN_OR_RETURN(const auto models, ListChosen(given.path));
  Grid grid = {{"MODEL", "VERSION", "KIND", "PUBLISHED", "TABLES", "METADATA"}};
  Json json = {{"versions", Json::array()}, {"dropped", Json::array()}};
  std::string notes;
  for (const auto& [name, list] : models) {
    for (const uint64_t number : list.versions) {
      const auto version = ReadVersion({given.path.repository, name}, number);
      if (version.ok()) {
        grid.push_back(AsCells(*version));
        json["versions"].push_back(AsJson(*version));
      } else if (!absl::IsNotFound(version.status())) {
        const std::string_view problem = Message(version.status());
        grid.push_back({name, std::to_string(number), "unreadable"});
        notes += fmt::format("{}\n", problem);
        json["versions"].push_back(
            {{"model", name}, {"version", number}, {"problem", problem}});
      }
    }
    if (list.versions.empty() && list.dropped_at != 0) {
      notes += fmt::format("model {} was dropped after version {}\n", name,
                           list.dropped_at - 1);
      json["dropped"].push_back(name);
    }
  }
  flags::Print(given.json ? flags::JsonLine(json) : FormatGrid(grid) + notes);
  return absl::OkStatus();
}

absl::Status RunVerify(flags::CommandLine& line) {
  RepositoryFlags given = {.path = {.model = ""}};
  uint64_t only = 0;
  AddRepositoryFlags(line, &given);
  line.Add("VERSION", flags::Integer(&only, 1),
           "Only this version, of --model or else of the model \"default\"")
      .Optional();
  RETURN_IF_ERROR(line.Parse());
  if (only != 0 && given.path.model.empty()) given.path.model = "default";

  ASSIGN_OR_RETURN(const auto models, ListChosen(given.path));
  Json versions = Json::array();
  int64_t bytes = 0;
  int damaged = 0;
  absl::Status first_problem;
  for (const auto& [name, list] : models) {
    const ModelPath path = {given.path.repository, name};
    ASSIGN_OR_RETURN(ModelFolder folder, ModelFolder::At(path));
    Verifier verifier(std::move(folder));
    for (const uint64_t number :
         only != 0 ? std::vector{only} : list.versions) {
      const absl::Status status = verifier.Verify(number);
      if (!status.ok() && IsGone(path, number)) {
        if (only != 0) return status;
        continue;
      }
      versions.push_back(
          {{"model", name}, {"version", number}, {"ok", status.ok()}});
      if (!status.ok()) versions.back()["problem"] = Message(status);
      damaged += status.ok() ? 0 : 1;
      first_problem.Update(status);
      if (given.json) continue;
      flags::Print(fmt::format("{} version {}: {}\n", name, number,
                               status.ok() ? "ok" : Message(status)));
    }
    bytes += verifier.bytes_read();
    const uint64_t newest =
        list.versions.empty() ? list.dropped_at : list.versions.back();
    if (!given.json && only == 0 && list.highest > newest) {
      flags::Print(fmt::format("{} folder {}: no manifest, so not a version\n",
                               name, list.highest));
    }
  }
  const Json json = {{"versions", versions}, {"bytes_read", bytes}};
  flags::Print(given.json ? flags::JsonLine(json)
                          : fmt::format("read {}\n", FormatBytes(bytes)));
  return Annotate(first_problem, fmt::format("{} of {} versions failed, first",
                                             damaged, versions.size()));
}

}  // namespace rowcall::cli
