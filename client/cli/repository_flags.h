#ifndef ROWCALL_CLIENT_CLI_REPOSITORY_FLAGS_H_
#define ROWCALL_CLIENT_CLI_REPOSITORY_FLAGS_H_

#include "core/repository/repository.h"
#include "flags/command_line.h"

namespace rowcall::cli {

// What every command on a repository takes.
struct RepositoryFlags {
  ModelPath path;
  bool json = false;
};

// DIR, --model and --json. If `flags->path.model` is empty, so is the default,
// which stands for every model.
void AddRepositoryFlags(flags::CommandLine& line, RepositoryFlags* flags);

}  // namespace rowcall::cli

#endif  // ROWCALL_CLIENT_CLI_REPOSITORY_FLAGS_H_
