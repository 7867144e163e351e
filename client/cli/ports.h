#ifndef ROWCALL_CLIENT_CLI_PORTS_H_
#define ROWCALL_CLIENT_CLI_PORTS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "net/transport/address.h"

namespace rowcall::cli {

// Checks that ports are free, and holds them until it is destroyed, so that
// ranges which overlap are found out too.
class PortClaims {
 public:
  PortClaims() = default;
  PortClaims(const PortClaims&) = delete;
  PortClaims& operator=(const PortClaims&) = delete;
  ~PortClaims();

  // The HOST:PORT `first` and the `count - 1` addresses after it.
  absl::StatusOr<std::vector<std::string>> Claim(std::string_view first,
                                                 int count);

 private:
  absl::Status Listen(const HostPort& address);

  std::vector<int> sockets_;
};

}  // namespace rowcall::cli

#endif  // ROWCALL_CLIENT_CLI_PORTS_H_
