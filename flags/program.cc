#include "flags/program.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <mutex>
#include <new>

#include "absl/strings/cord.h"
#include "absl/synchronization/mutex.h"
#include "core/tensor/mapped_file.h"
#include "flags/wording.h"
#include "spdlog/sinks/stdout_sinks.h"
#include "spdlog/spdlog.h"

namespace rowcall::flags {
namespace {

constexpr const char* kUsagePayload = "rowcall/usage";

struct sigaction previous_bus_action;

// A mapped file that has lost pages cannot be read on, so the program ends. The
// kernel raises this signal in the thread that was reading the file, which is
// inside neither the allocator nor the logger, so the handler may use both.
void OnBusError(int signal, siginfo_t* info, void* /*context*/) {
  if (info->si_code == BUS_ADRERR) {
    if (const auto error = ExplainBusError(info->si_addr)) {
      static std::mutex first_reader;
      first_reader.lock();
      spdlog::error("{}: {}", absl::StatusCodeToString(error->code()),
                    Message(*error));
      _exit(1);
    }
  }
  sigaction(signal, &previous_bus_action, nullptr);
  std::raise(signal);
}

void PrepareProcess() {
  SetWording(kWording);
  // Debian builds Abseil with the detector on, and it slows every gRPC call.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  std::signal(SIGPIPE, SIG_IGN);
  spdlog::set_default_logger(spdlog::stderr_logger_mt("program"));
  spdlog::set_pattern("%l: %v");

  struct sigaction action = {};
  action.sa_sigaction = OnBusError;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &previous_bus_action);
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
