#include "client/flags/program.h"

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <new>

#include "absl/strings/cord.h"
#include "absl/synchronization/mutex.h"
#include "spdlog/sinks/stdout_sinks.h"
#include "spdlog/spdlog.h"

namespace rowcall::flags {
namespace {

constexpr const char* kUsagePayload = "rowcall/usage";

void PrepareProcess() {
  // Debian builds Abseil with the detector on, and it slows every gRPC call.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  std::signal(SIGPIPE, SIG_IGN);
  spdlog::set_default_logger(spdlog::stderr_logger_mt("program"));
  spdlog::set_pattern("%l: %v");
}

absl::Status Run(const Command& command, CommandLine& line) try {
  return command(line);
} catch (const std::bad_alloc&) {
  return ResourceExhausted("out of memory");
}

}  // namespace

int RunProgram(std::string name, std::string summary,
               std::vector<std::string> arguments, const Command& command) {
  PrepareProcess();
  CommandLine line(std::move(name), std::move(summary), std::move(arguments));
  absl::Status status = Run(command, line);
  if ((std::fflush(stdout) != 0 || std::ferror(stdout) != 0) && status.ok()) {
    if (errno == EPIPE) return 1;  // As under `| head`, which wants no message.
    status = ErrnoError("cannot write to stdout");
  }
  if (status.ok()) return 0;

  const bool usage = IsUsageError(status);
  const std::string text =
      usage ? fmt::format("{0}: {1}\nSee `{0} --help`.\n", line.name(),
                          Message(status))
            : fmt::format("{}: {}: {}\n", line.name(),
                          absl::StatusCodeToString(status.code()),
                          Message(status));
  std::fputs(text.c_str(), stderr);
  return usage ? 2 : 1;
}

absl::Status AsUsageError(absl::Status status) {
  status.SetPayload(kUsagePayload, absl::Cord());
  return status;
}

bool IsUsageError(const absl::Status& status) {
  return status.GetPayload(kUsagePayload).has_value();
}

void Print(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

std::string_view Release() { return ROWCALL_RELEASE; }

}  // namespace rowcall::flags
