// The subcommands of `rowcall`. main.cc lists them.

#ifndef ROWCALL_CLIENT_CLI_COMMANDS_H_
#define ROWCALL_CLIENT_CLI_COMMANDS_H_

#include "absl/status/status.h"
#include "flags/command_line.h"

namespace rowcall::cli {

// Each adds its flags to `line`, parses it and does the work.
absl::Status RunUp(flags::CommandLine& line);
absl::Status RunLookup(flags::CommandLine& line);
absl::Status RunTop(flags::CommandLine& line);
absl::Status RunDescribe(flags::CommandLine& line);
absl::Status RunHot(flags::CommandLine& line);
absl::Status RunHealth(flags::CommandLine& line);
absl::Status RunCreate(flags::CommandLine& line);
absl::Status RunPublish(flags::CommandLine& line);
absl::Status RunVersions(flags::CommandLine& line);
absl::Status RunDiff(flags::CommandLine& line);
absl::Status RunExport(flags::CommandLine& line);
absl::Status RunRollback(flags::CommandLine& line);
absl::Status RunCompact(flags::CommandLine& line);
absl::Status RunVerify(flags::CommandLine& line);
absl::Status RunPrune(flags::CommandLine& line);
absl::Status RunDrop(flags::CommandLine& line);

}  // namespace rowcall::cli

#endif  // ROWCALL_CLIENT_CLI_COMMANDS_H_
