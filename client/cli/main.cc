// rowcall: the command-line tool.

#include <string>
#include <vector>

#include "client/cli/commands.h"
#include "flags/program.h"

namespace rowcall::cli {
namespace {

struct Subcommand {
  const char* name;
  absl::Status (*run)(flags::CommandLine&);
  const char* summary;
};

constexpr Subcommand kSubcommands[] = {
    {"up", RunUp, "Run a cluster on this machine"},
    {"lookup", RunLookup, "Read, pool or score rows"},
    {"top", RunTop, "Find a table's best rows for a vector"},
    {"describe", RunDescribe, "Show the models and what each server holds"},
    {"hot", RunHot, "Show the ids that are asked for most, and missed most"},
    {"health", RunHealth, "Check that a server is ready, or alive"},
    {"create", RunCreate, "Write a table of random rows"},
    {"publish", RunPublish, "Add a version of a model to a repository"},
    {"versions", RunVersions, "List a repository's versions"},
    {"diff", RunDiff, "Show what changed between two versions"},
    {"export", RunExport, "Write a table of any version to a file"},
    {"rollback", RunRollback, "Publish an earlier version again"},
    {"compact", RunCompact, "Fold a model's deltas into new base files"},
    {"verify", RunVerify, "Check a repository's files against their checksums"},
    {"prune", RunPrune, "Delete a model's old versions"},
    {"drop", RunDrop, "Retire a model"},
};

// What runs when the first argument is not a subcommand.
absl::Status RunWithoutSubcommand(flags::CommandLine& line) {
  std::string names;
  std::string list = "Commands:\n";
  for (const Subcommand& subcommand : kSubcommands) {
    names += fmt::format("{}{}", names.empty() ? "" : ", ", subcommand.name);
    list += fmt::format("  {:<10}{}\n", subcommand.name, subcommand.summary);
  }
  std::string command;
  line.Add("COMMAND", flags::Text(&command), "One of the commands below")
      .Optional();
  line.Footer(list + "\nSee `rowcall COMMAND --help` for each.");
  line.AllowUnknownFlags();
  RETURN_IF_ERROR(line.Parse());
  return flags::UsageError("start with a command: {}", names);
}

int Main(std::vector<std::string> arguments) {
  if (!arguments.empty() && arguments.front() == "help") {
    arguments.erase(arguments.begin());
    arguments.emplace_back("--help");
  }
  for (const Subcommand& subcommand : kSubcommands) {
    if (arguments.empty() || arguments.front() != subcommand.name) continue;
    return flags::RunProgram(
        fmt::format("rowcall {}", subcommand.name), subcommand.summary,
        {arguments.begin() + 1, arguments.end()}, subcommand.run);
  }
  return flags::RunProgram("rowcall",
                           "Serve, publish and read embedding tables",
                           std::move(arguments), RunWithoutSubcommand);
}

}  // namespace
}  // namespace rowcall::cli

int main(int argc, char** argv) {
  return rowcall::cli::Main({argv + 1, argv + argc});
}
