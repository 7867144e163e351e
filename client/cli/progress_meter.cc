#include "client/cli/progress_meter.h"

#include <unistd.h>

#include <cstdio>
#include <functional>

#include "absl/time/clock.h"
#include "core/base/status.h"

namespace rowcall::cli {
namespace {

volatile std::sig_atomic_t interrupted = 0;

void Catch(int signal, struct sigaction* old) {
  struct sigaction action = {};
  action.sa_handler = [](int) { interrupted = 1; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(signal, &action, old);
}

}  // namespace

ProgressMeter::ProgressMeter()
    : terminal_(isatty(STDERR_FILENO) == 1),
      next_(absl::Now() + absl::Milliseconds(500)) {
  Catch(SIGINT, &old_interrupt_);
  Catch(SIGTERM, &old_terminate_);
  // Likewise, a limit on file sizes becomes an error of the write.
  std::signal(SIGXFSZ, SIG_IGN);
}

ProgressMeter::~ProgressMeter() {
  if (line_open_) std::fputs("\r\x1b[K", stderr);
  sigaction(SIGINT, &old_interrupt_, nullptr);
  sigaction(SIGTERM, &old_terminate_, nullptr);
}

Progress ProgressMeter::callback() {
  return std::bind_front(&ProgressMeter::Show, this);
}

absl::Status ProgressMeter::Show(std::string_view table, int64_t done,
                                 int64_t total) {
  if (interrupted != 0) return Cancelled("interrupted; nothing was written");
  const absl::Time now = absl::Now();
  if (now < next_ || total == 0) return absl::OkStatus();
  // A terminal's line is redrawn, where a log gains one.
  next_ = now + (terminal_ ? absl::Milliseconds(100) : absl::Seconds(5));
  line_open_ = terminal_;
  const std::string line = fmt::format(
      "{}writing {}: {} of {} rows ({}%){}", terminal_ ? "\r\x1b[K" : "", table,
      done, total, done * 100 / total, terminal_ ? "" : "\n");
  std::fputs(line.c_str(), stderr);
  return absl::OkStatus();
}

}  // namespace rowcall::cli
