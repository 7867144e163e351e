#ifndef ROWCALL_SERVER_FLAGS_H_
#define ROWCALL_SERVER_FLAGS_H_

#include "absl/status/statusor.h"
#include "flags/command_line.h"
#include "server/logging.h"
#include "server/options.h"
#include "server/resources.h"

namespace rowcall {

struct ServerFlags {
  ServerOptions options;
  LogOptions log;
  Resources resources;
};

inline bool IsGateway(const ServerOptions& options) {
  return options.tables.tables.empty() && options.repository.empty();
}

// Reads the command line, then ROWCALL_* variables, then --config. What none of
// them gives is sized to fit `resources`.
absl::StatusOr<ServerFlags> ParseServerFlags(flags::CommandLine& line,
                                             const Resources& resources);

}  // namespace rowcall

#endif  // ROWCALL_SERVER_FLAGS_H_
