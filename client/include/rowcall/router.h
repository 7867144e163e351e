#ifndef ROWCALL_ROUTER_H_
#define ROWCALL_ROUTER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "rowcall/credentials.h"
#include "rowcall/description.h"
#include "rowcall/lookup.h"

namespace rowcall {

// Fans lookups out to the shards that they need and merges the answers.
// Destroying it cancels the lookups that are still running.
class Router : public Client {
 public:
  // kAuto uses the faster direct transport with each server that offers it,
  // unless TLS is on, and gRPC with the others.
  enum class TransportMode : uint8_t { kAuto, kGrpc };

  struct Options {
    // `HOST:PORT` of every server, in any order. A DNS name stands for all its
    // addresses.
    std::vector<std::string> targets;
    Credentials credentials;
    Limits limits;

    // How long Connect() waits for servers that are down or still loading.
    absl::Duration connect_timeout = absl::Seconds(5);

    // Streams to each server, each with a thread; 0 follows the CPU count.
    int streams = 0;

    // Lookups beyond either bound fail at once with RESOURCE_EXHAUSTED. The
    // bytes are all that lookups take: plans, messages, shards' answers and
    // results.
    int64_t max_calls_in_flight = 1024;
    int64_t max_bytes_in_flight = int64_t{1} << 30;

    TransportMode transport = TransportMode::kAuto;
  };

  // Returns once the targets form one cluster with a server for every shard.
  static absl::StatusOr<std::unique_ptr<Router>> Connect(Options options);
};

}  // namespace rowcall

#endif  // ROWCALL_ROUTER_H_
