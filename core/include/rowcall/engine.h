#ifndef ROWCALL_ENGINE_H_
#define ROWCALL_ENGINE_H_

#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "rowcall/description.h"
#include "rowcall/lookup.h"
#include "rowcall/tensor.h"

namespace rowcall {

// Answers lookups from this process's memory, on the calling thread, exactly
// as a cluster would. Each factory copies the rows, so its input may go away.
class Engine : public Client {
 public:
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
};

}  // namespace rowcall

#endif  // ROWCALL_ENGINE_H_
