#include "client/cli/children.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

#include "absl/time/clock.h"
#include "core/base/status.h"

namespace rowcall::cli {

Children::Children() {
  // A parent that ignored SIGCHLD would have had the kernel reap our children.
  std::signal(SIGCHLD, SIG_DFL);
  sigemptyset(&signals_);
  for (const int signal : {SIGINT, SIGTERM, SIGCHLD}) {
    sigaddset(&signals_, signal);
  }
  pthread_sigmask(SIG_BLOCK, &signals_, &original_mask_);
}

Children::~Children() {
  for (const auto& [pid, name] : names_) {
    kill(pid, SIGTERM);
    kill(pid, SIGCONT);
  }
  const absl::Time deadline = absl::Now() + absl::Seconds(60);
  const int interrupts = interrupts_;
  while (!empty() && interrupts_ == interrupts && absl::Now() < deadline) {
    Wait(absl::Seconds(1));
  }
  for (const auto& [pid, name] : names_) {
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
  }
}

absl::StatusOr<pid_t> Children::Start(std::string name,
                                      std::vector<std::string> argv) {
  std::vector<char*> pointers;
  pointers.reserve(argv.size() + 1);
  for (std::string& argument : argv) pointers.push_back(argument.data());
  pointers.push_back(nullptr);

  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) return ErrnoError("cannot start " + name);
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);  // It died before that took effect.
    pthread_sigmask(SIG_SETMASK, &original_mask_, nullptr);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    execv(pointers[0], pointers.data());
    std::perror(pointers[0]);
    _exit(127);
  }
  names_[pid] = std::move(name);
  return pid;
}

std::optional<Children::Exit> Children::Wait(absl::Duration timeout) {
  // Exits that come together raise one SIGCHLD, so look before waiting.
  std::optional<Exit> exit = Reap();
  TakeSignal(exit ? absl::ZeroDuration() : timeout);
  return exit ? exit : Reap();
}

void Children::TakeSignal(absl::Duration timeout) {
  const timespec limit = absl::ToTimespec(timeout);
  const int signal = sigtimedwait(&signals_, nullptr, &limit);
  if (signal == SIGINT || signal == SIGTERM) ++interrupts_;
}

std::optional<Children::Exit> Children::Reap() {
  int status = 0;
  // As a container's first process, this one also inherits strangers.
  for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
    const auto child = names_.extract(pid);
    if (child.empty()) continue;
    if (WIFSIGNALED(status)) {
      return Exit{child.mapped(),
                  fmt::format("was killed by signal {}", WTERMSIG(status))};
    }
    return Exit{child.mapped(),
                fmt::format("exited with status {}", WEXITSTATUS(status)),
                WEXITSTATUS(status)};
  }
  return std::nullopt;
}

}  // namespace rowcall::cli
