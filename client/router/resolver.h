#ifndef ROWCALL_CLIENT_ROUTER_RESOLVER_H_
#define ROWCALL_CLIENT_ROUTER_RESOLVER_H_

#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "client/router/membership.h"

namespace rowcall {

// Fails unless `target` is HOST:PORT or [IPV6]:PORT.
absl::Status CheckTarget(const std::string& target);

// Tells `membership` the addresses of `targets`, and goes on asking DNS on a
// thread of its own: gRPC never asks again while a connection is healthy, so it
// would not find a new replica.
class Resolver {
 public:
  // Numeric targets are in `membership` when this returns.
  Resolver(const std::vector<std::string>& targets, Membership& membership);

 private:
  std::jthread thread_;
};

}  // namespace rowcall

#endif  // ROWCALL_CLIENT_ROUTER_RESOLVER_H_
