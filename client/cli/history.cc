// rowcall rollback, compact and drop: versions that bring no new rows.

#include "core/repository/history.h"

#include "client/cli/commands.h"
#include "client/cli/progress_meter.h"
#include "client/cli/repository_flags.h"
#include "flags/program.h"

namespace rowcall::cli {
namespace {

// A model's name needs no escaping.
void PrintResult(const RepositoryFlags& given, std::string_view field,
                 uint64_t number, const std::string& text) {
  const std::string json =
      fmt::format(R"({{"model":"{}","{}":{}}})", given.path.model, field,
                  number == 0 ? "null" : std::to_string(number));
  flags::Print((given.json ? json : text) + "\n");
}

}  // namespace

absl::Status RunRollback(flags::CommandLine& line) {
  RepositoryFlags given;
  uint64_t earlier = 0;
  AddRepositoryFlags(line, &given);
  line.Add("VERSION", flags::Integer(&earlier, 1), "The one to serve again");
  WaitFlags wait(line);
  RETURN_IF_ERROR(line.Parse());
  RETURN_IF_ERROR(wait.Prepare());

  ASSIGN_OR_RETURN(const uint64_t version, Rollback(given.path, earlier));
  PrintResult(given, "version", version,
              fmt::format("published version {} of model {}, a rollback to {}",
                          version, given.path.model, earlier));
  return wait.Wait(given.path, version);
}

absl::Status RunCompact(flags::CommandLine& line) {
  RepositoryFlags given;
  AddRepositoryFlags(line, &given);
  RETURN_IF_ERROR(line.Parse());

  Compacted done;
  {
    ProgressMeter meter;
    ASSIGN_OR_RETURN(done, Compact(given.path, meter.callback()));
  }
  std::string text =
      done.version == 0
          ? fmt::format("model {} has no deltas to fold", given.path.model)
          : fmt::format("published version {} of model {}, a compaction",
                        done.version, given.path.model);
  for (const auto& [table, deltas] : done.deltas) {
    text += fmt::format("\n  {}: {} {} folded", table, deltas,
                        deltas == 1 ? "delta" : "deltas");
  }
  PrintResult(given, "version", done.version, text);
  return absl::OkStatus();
}

absl::Status RunDrop(flags::CommandLine& line) {
  RepositoryFlags given;
  AddRepositoryFlags(line, &given);
  RETURN_IF_ERROR(line.Parse());

  ASSIGN_OR_RETURN(const uint64_t number, Drop(given.path));
  PrintResult(given, "dropped_at", number,
              fmt::format("dropped model {}; `rowcall rollback` can bring it "
                          "back until `rowcall prune` deletes its files",
                          given.path.model));
  return absl::OkStatus();
}

}  // namespace rowcall::cli
