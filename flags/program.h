// What every program's main() does.

#ifndef ROWCALL_FLAGS_PROGRAM_H_
#define ROWCALL_FLAGS_PROGRAM_H_

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "core/base/status.h"
#include "flags/command_line.h"

namespace rowcall::flags {

// Adds its flags to the command line, parses it and does the work.
using Command = std::function<absl::Status(CommandLine&)>;

// Prepares the process (errors name flags, logs go to stderr, SIGPIPE is
// ignored, Abseil's deadlock detector is off, a mapped file that is cut short
// is named before an exit with 1), runs `command` and prints its error. Returns
// the exit status: 0 done, 1 failed, 2 wrong usage. Call it once.
int RunProgram(std::string name, std::string summary,
               std::vector<std::string> arguments, const Command& command);

// Marks an error as wrong usage. OK stays OK.
absl::Status AsUsageError(absl::Status status);
bool IsUsageError(const absl::Status& status);

template <typename... Args>
absl::Status UsageError(fmt::format_string<Args...> format, Args&&... args) {
  return AsUsageError(InvalidArgument(format, std::forward<Args>(args)...));
}

// Writes results to stdout. If that fails, so does the program, at its end.
void Print(std::string_view text);

// The release, such as "1.2.0".
std::string_view Release();

}  // namespace rowcall::flags

#endif  // ROWCALL_FLAGS_PROGRAM_H_
