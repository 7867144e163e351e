#ifndef ROWCALL_CLIENT_CLI_CLIENT_FLAGS_H_
#define ROWCALL_CLIENT_CLI_CLIENT_FLAGS_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/grpc_client/grpc_client.h"
#include "flags/command_line.h"
#include "flags/table_flags.h"
#include "rowcall/lookup.h"

namespace rowcall::cli {

// The flags with which `lookup`, `top` and `describe` choose between asking a
// cluster and loading tables into this process. Create it before the command
// line is parsed.
class ClientFlags {
 public:
  explicit ClientFlags(flags::CommandLine& line);
  ClientFlags(const ClientFlags&) = delete;
  ClientFlags& operator=(const ClientFlags&) = delete;

  // Call after parsing. Of a repository it loads only that model and version,
  // if they are given.
  absl::StatusOr<std::unique_ptr<Client>> Open(const std::string& model,
                                               uint64_t version = 0) const;
  // Opens a client for this one request, and sets its timeout.
  absl::StatusOr<Reply> Lookup(Request& request) const;

 private:
  const flags::CommandLine& line_;
  GrpcClient::Options remote_;
  flags::TableFlags tables_;
  std::string repository_;
  Limits limits_;
};

}  // namespace rowcall::cli

#endif  // ROWCALL_CLIENT_CLI_CLIENT_FLAGS_H_
