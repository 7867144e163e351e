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

// Calls the public EmbeddingService through its stock generated stub, as a
// client in any language would. One server's address is enough. Calls go to the
// targets in turn, and on to the next one after UNAVAILABLE.
//
// Thread-safe. Destroying it waits for the asynchronous calls that are running.
class GrpcClient : public Client {
 public:
  struct Options {
    std::vector<std::string> targets;  // HOST:PORT.
    Credentials credentials;
    absl::Duration describe_timeout = absl::Seconds(10);
    // For asynchronous calls. Each thread has its own connection to each
    // target.
    int threads = 1;
  };

  // Connects on first use, so only bad options fail here.
  static absl::StatusOr<std::unique_ptr<GrpcClient>> Create(
      const Options& options);
};

}  // namespace rowcall

#endif  // ROWCALL_CLIENT_GRPC_CLIENT_GRPC_CLIENT_H_
