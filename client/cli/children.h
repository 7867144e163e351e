#ifndef ROWCALL_CLIENT_CLI_CHILDREN_H_
#define ROWCALL_CLIENT_CLI_CHILDREN_H_

#include <sys/types.h>

#include <csignal>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace rowcall::cli {

// Starts and watches the servers of `rowcall up`. They cannot outlive this
// process, even if it is killed. This class takes over SIGINT, SIGTERM and
// SIGCHLD, so create it and start the children on the main thread, before there
// is any other thread.
class Children {
 public:
  struct Exit {
    std::string name;
    std::string how;  // "exited with status 1", "was killed by signal 9".
    int status = -1;  // -1 after a signal.
  };

  Children();
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;
  // Sends SIGTERM and waits. Kills the children that are left after a minute,
  // or as soon as another signal arrives.
  ~Children();

  // The child's stdout is this process's stderr.
  absl::StatusOr<pid_t> Start(std::string name, std::vector<std::string> argv);

  // Returns when a child has exited, a signal has come or the time has passed.
  std::optional<Exit> Wait(absl::Duration timeout);

  bool interrupted() const { return interrupts_ > 0; }
  bool empty() const { return names_.empty(); }

 private:
  std::optional<Exit> Reap();
  void TakeSignal(absl::Duration timeout);

  std::map<pid_t, std::string> names_;
  sigset_t signals_;
  sigset_t original_mask_;
  int interrupts_ = 0;
};

}  // namespace rowcall::cli

#endif  // ROWCALL_CLIENT_CLI_CHILDREN_H_
