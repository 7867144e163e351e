#ifndef ROWCALL_CLIENT_GRPC_CLIENT_GRPC_CLIENT_H_
#define ROWCALL_CLIENT_GRPC_CLIENT_GRPC_CLIENT_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "rowcall/credentials.h"
#include "rowcall/lookup.h"

namespace rowcall {

// A Client that uses the public EmbeddingService through the generated gRPC
// stub, as a client in any other language would. The command-line tools use it
// because, unlike the Router, it needs only one server's address. Lookups go to
// the targets in turn, and move on to the next target after UNAVAILABLE.
//
// Thread-safe. The destructor waits for asynchronous lookups to finish.
class GrpcClient : public Client {
 public:
  struct Options {
    std::vector<std::string> targets;  // HOST:PORT.
    Credentials credentials;
    absl::Duration describe_timeout = absl::Seconds(10);
    // For asynchronous lookups. Each thread has its own connection to each
    // target.
    int threads = 1;
  };

  // Connects on first use, so only bad options fail here.
  static absl::StatusOr<std::unique_ptr<GrpcClient>> Create(
      const Options& options);
};

}  // namespace rowcall

#endif  // ROWCALL_CLIENT_GRPC_CLIENT_GRPC_CLIENT_H_
