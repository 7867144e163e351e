#ifndef ROWCALL_ENGINE_H_
#define ROWCALL_ENGINE_H_

#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "rowcall/description.h"
#include "rowcall/lookup.h"
#include "rowcall/tensor.h"

namespace rowcall {

// Answers lookups from this process's memory, on the calling thread, exactly
// as a cluster would. Each factory but Follow() copies the rows, so its input
// may go away.
class Engine : public Client {
 public:
  struct FollowOptions {
    std::string model;  // Only this one; empty for all of them.
    // How long a replaced version still answers requests that name it.
    absl::Duration grace_period = absl::Seconds(5);
    Limits limits;
  };

  // Dense tables by name, as version 1 of the model "default".
  static absl::StatusOr<std::unique_ptr<Engine>> FromTensors(
      const std::map<std::string, Tensor>& tables, const Limits& limits = {});

  // The same from files, each given as `FILE[:TENSOR]`.
  static absl::StatusOr<std::unique_ptr<Engine>> FromFiles(
      const std::map<std::string, std::string>& tables,
      const Limits& limits = {});

  // The newest version of every model, as of this call.
  static absl::StatusOr<std::unique_ptr<Engine>> FromRepository(
      const std::string& directory, const Limits& limits = {});

  // A local replica. It verifies the repository's files and maps them, so all
  // processes that follow one repository share one copy of the rows. A thread
  // switches to each new version, and does not survive a fork.
  static absl::StatusOr<std::unique_ptr<Engine>> Follow(
      const std::string& directory, const FollowOptions& options);
};

}  // namespace rowcall

#endif  // ROWCALL_ENGINE_H_
