// rowcall publish: a new version, of whole tables or of changed rows.

#include "core/repository/publish.h"

#include <utility>

#include "client/cli/commands.h"
#include "client/cli/progress_meter.h"
#include "client/cli/repository_flags.h"
#include "core/base/text.h"
#include "core/partition/partition.h"
#include "core/repository/draft.h"
#include "flags/json_ids.h"
#include "flags/program.h"
#include "flags/shared_flags.h"
#include "flags/table_flags.h"
#include "spdlog/spdlog.h"

namespace rowcall::cli {
namespace {

struct PublishFlags {
  RepositoryFlags repository;
  flags::TableFlags tables;
  Publication publication;
  FullOptions full;
  std::vector<std::string> drop_tables;
  bool delta = false;
  uint64_t base = 0;
  std::map<std::string, std::string> deletes;
  std::map<std::string, Keys> deleted;  // What those files hold.
};

flags::Value TypeValue(std::optional<StoredType>* type) {
  return {[=](std::string_view text) {
    if (const auto dtype = ParseDType(text)) {
      *type = {.dtype = *dtype};
    } else if (const auto packing = ParseQuantization(text)) {
      *type = {.quantization = *packing};
    } else {
      return InvalidArgument(
          "{} is not float16, bfloat16, float32, float64, q8 or q4",
          Quote(text));
    }
    return absl::OkStatus();
  }};
}

// Repeatable, with a new name each time.
flags::Value Assignments(std::map<std::string, std::string>* values) {
  const auto set = [=](std::string_view text) {
    const size_t equals = text.find('=');
    if (equals == 0 || equals == std::string_view::npos) {
      return InvalidArgument("{} needs a name, '=' and a value", Quote(text));
    }
    const std::string_view name = text.substr(0, equals);
    if (!values->emplace(name, text.substr(equals + 1)).second) {
      return InvalidArgument("{} is given twice", Quote(name));
    }
    return absl::OkStatus();
  };
  return {.set = set, .repeatable = true};
}

flags::Value Waivers(CheckOptions* options) {
  const auto set = [=](std::string_view text) {
    for (const std::string_view waiver : SplitText(text, ",")) {
      RETURN_IF_ERROR(CheckWaiver(waiver));
      options->waived.emplace(waiver);
    }
    return absl::OkStatus();
  };
  return {.set = set, .repeatable = true};
}

void AddFlags(flags::CommandLine& line, PublishFlags& given) {
  AddRepositoryFlags(line, &given.repository);
  line.Add("--metadata", "KEY=VALUE", Assignments(&given.publication.metadata),
           "Text to keep with the version");
  line.Add("--base", "VERSION", flags::Integer(&given.base, 1),
           "Fail unless this is the newest version");
  flags::AddTableFlags(line, &given.tables);

  CheckOptions& checks = given.publication.checks;
  line.Group("Checks");
  line.Add("--check", &checks.refuse,
           "Publish nothing if a check fails; by default that only warns");
  line.Add("--dry-run", &checks.dry_run, "Make the checks, and write nothing");
  line.Add("--waive", "[TABLE=]CHECK", Waivers(&checks),
           "Skip a check, for one table or for all");

  line.Group("Whole tables");
  line.Add("--dtype", "TYPE", TypeValue(&given.publication.type),
           "Store them as float16, bfloat16, float32, float64, q8 or q4");
  line.Add("--shards", "N", flags::Integer(&given.full.parts, 1, kMaxShards),
           "Write a file for each of this many shards");
  line.Add("--strategy", "mod|div", flags::StrategyChoice(&given.full.strategy),
           "The one that those shards use");
  line.Add("--drop-table", "NAME", flags::Texts(&given.drop_tables),
           "Leave this table out; others that are not named carry over");

  line.Group("Deltas");
  line.Add("--delta", &given.delta,
           "The tables are changed and new rows, and their keys say which");
  line.Add("--delete", "NAME=FILE", Assignments(&given.deletes),
           "Remove these keys from a keyed table");
}

absl::Status CheckUsage(const flags::CommandLine& line,
                        const PublishFlags& given) {
  RETURN_IF_ERROR(flags::CheckSource(given.tables, ""));
  for (const char* flag : {"--shards", "--strategy", "--drop-table"}) {
    if (given.delta && line.Has(flag)) {
      return flags::UsageError("{} is for whole tables, not for --delta", flag);
    }
  }
  if (given.publication.checks.dry_run && line.Has("--wait")) {
    return flags::UsageError("--dry-run publishes nothing to --wait for");
  }
  if (!given.delta && !given.deletes.empty()) {
    return flags::UsageError("--delete needs --delta");
  }
  if (given.tables.tables.empty() && given.deletes.empty() &&
      given.drop_tables.empty()) {
    return flags::UsageError("give --table NAME=FILE, or {}",
                             given.delta ? "--delete" : "--drop-table");
  }
  return absl::OkStatus();
}

// Text is read as the table's type of key, so that "-1" can be a word.
absl::Status ReadDeleted(PublishFlags& given) {
  if (given.deletes.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Manifest newest, ReadNewest(given.repository.path));
  for (const auto& [name, location] : given.deletes) {
    ReadOptions options = {.table = name, .deleting = true};
    if (const auto table = newest.tables.find(name);
        table != newest.tables.end() &&
        table->second.info.key_type != KeyType::kDense) {
      options.text.key_type = table->second.info.key_type;
    }
    ASSIGN_OR_RETURN(given.deleted[name], flags::ReadKeys(location, options));
  }
  return absl::OkStatus();
}

absl::StatusOr<Published> Execute(PublishFlags& given) {
  Publication publication = given.publication;
  if (given.base != 0) publication.base = given.base;
  if (!given.tables.tables.empty()) {
    ASSIGN_OR_RETURN(publication.tables, flags::ReadTables(given.tables));
  }
  RETURN_IF_ERROR(ReadDeleted(given));
  given.full.drop_tables = {given.drop_tables.begin(), given.drop_tables.end()};

  ProgressMeter meter;
  publication.progress = meter.callback();
  const ModelPath& path = given.repository.path;
  return given.delta ? PublishDelta(path, publication, given.deleted)
                     : Publish(path, publication, given.full);
}

std::string AsText(const Published& published, const PublishFlags& given) {
  const std::string& model = given.repository.path.model;
  const bool dry = given.publication.checks.dry_run;
  if (!dry && published.version == 0) return "";
  const size_t findings = published.findings.size();
  std::string text =
      dry ? fmt::format("dry run for model {}: {} finding{}\n", model, findings,
                        findings == 1 ? "" : "s")
          : fmt::format("published version {} of model {}\n", published.version,
                        model);
  for (const PublishedTable& done : published.tables) {
    const TableInfo& table = done.table;
    text +=
        fmt::format("  {}: {} rows of {} {}", table.name, done.rows_written,
                    Name(StoredType::Of(table)), FormatShape(table.row_shape));
    if (!dry) text += ", " + FormatBytes(done.bytes_written);
    if (given.deletes.contains(table.name)) {
      text += fmt::format("; {} deleted of {} listed", done.rows_deleted,
                          given.deleted.at(table.name).size());
    }
    if (given.delta) text += fmt::format("; {} rows in all", table.rows);
    if (done.error) {
      text += fmt::format(
          "\n    conversion error: {:.3g} at most, {:.3g} RMS ({:.3g}% of the "
          "values' RMS)",
          done.error->largest, done.error->rms, done.error->relative_rms * 100);
    }
    text += "\n";
  }
  return text;
}

std::string AsJson(const Published& published, const PublishFlags& given) {
  using Json = nlohmann::ordered_json;
  Json tables = Json::array();
  for (const PublishedTable& done : published.tables) {
    Json table = {{"name", done.table.name},
                  {"rows", done.table.rows},
                  {"rows_written", done.rows_written},
                  {"rows_deleted", done.rows_deleted},
                  {"bytes_written", done.bytes_written}};
    if (done.error) {
      table["conversion_error"] = {{"max", done.error->largest},
                                   {"rms", done.error->rms},
                                   {"relative_rms", done.error->relative_rms}};
    }
    tables.push_back(std::move(table));
  }
  Json findings = Json::array();
  for (const Finding& finding : published.findings) {
    findings.push_back(
        {{"table", finding.table},
         {"check", finding.check},
         {"message", finding.message},
         {"row", finding.row ? flags::IdAsJson(*finding.row) : Json()}});
  }
  return flags::JsonLine(
      {{"model", given.repository.path.model},
       {"version", published.version == 0 ? Json() : Json(published.version)},
       {"tables", std::move(tables)},
       {"findings", std::move(findings)}});
}

// Warns of each finding or, with --check, makes them the command's error.
absl::Status Judge(const std::vector<Finding>& findings, bool refuse) {
  if (!refuse || findings.empty()) {
    for (const Finding& finding : findings) spdlog::warn("{}", finding.message);
    return absl::OkStatus();
  }
  std::string lines;
  std::string waivers;
  for (const Finding& finding : findings) {
    lines += "\n  " + finding.message;
    waivers += fmt::format("{}{}={}", waivers.empty() ? "" : ",", finding.table,
                           finding.check);
  }
  return FailedPrecondition(
      "nothing was published:{}\nIf that is intended, pass --waive {}", lines,
      waivers);
}

}  // namespace

absl::Status RunPublish(flags::CommandLine& line) {
  PublishFlags given;
  AddFlags(line, given);
  WaitFlags wait(line);
  RETURN_IF_ERROR(line.Parse());
  RETURN_IF_ERROR(CheckUsage(line, given));
  RETURN_IF_ERROR(wait.Prepare());

  ASSIGN_OR_RETURN(const Published published, Execute(given));
  flags::Print(given.repository.json ? AsJson(published, given)
                                     : AsText(published, given));
  RETURN_IF_ERROR(Judge(published.findings, given.publication.checks.refuse));
  return wait.Wait(given.repository.path, published.version);
}

}  // namespace rowcall::cli
