// The flags that the commands on a repository share.

#ifndef ROWCALL_CLIENT_CLI_REPOSITORY_FLAGS_H_
#define ROWCALL_CLIENT_CLI_REPOSITORY_FLAGS_H_

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/grpc_client/grpc_client.h"
#include "core/repository/repository.h"
#include "flags/command_line.h"

namespace rowcall::cli {

// What every command on a repository takes.
struct RepositoryFlags {
  ModelPath path;
  bool json = false;
};

// Adds DIR, --model and --json. The default of --model is `flags->path.model`,
// which is empty for a command that covers every model.
void AddRepositoryFlags(flags::CommandLine& line, RepositoryFlags* flags);

// The flags --wait, --timeout and --target, with which `publish` and `rollback`
// return only once a cluster serves the new version.
class WaitFlags {
 public:
  explicit WaitFlags(flags::CommandLine& line);
  WaitFlags(const WaitFlags&) = delete;
  WaitFlags& operator=(const WaitFlags&) = delete;

  // Call after parsing and before publishing, so that a bad flag fails before
  // anything is written.
  absl::Status Prepare();

  // Returns at once without --wait.
  absl::Status Wait(const ModelPath& path, uint64_t version) const;

 private:
  absl::Status Poll(const ModelPath& path, uint64_t version) const;

  const flags::CommandLine& line_;
  bool wait_ = false;
  absl::Duration timeout_ = absl::Minutes(10);
  GrpcClient::Options options_;
  std::unique_ptr<GrpcClient> client_;
};

}  // namespace rowcall::cli

#endif  // ROWCALL_CLIENT_CLI_REPOSITORY_FLAGS_H_
