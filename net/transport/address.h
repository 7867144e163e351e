// Where servers are: as users write it, and as it resolves.

#ifndef ROWCALL_NET_TRANSPORT_ADDRESS_H_
#define ROWCALL_NET_TRANSPORT_ADDRESS_H_

#include <netdb.h>

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace rowcall {

struct HostPort {
  std::string host;  // An IPv6 address has no brackets here.
  int port = 0;

  // HOST:PORT, or [IPV6]:PORT.
  std::string ToString() const;
};

// The reverse of ToString(). The port may be 0. The host may hold none of the
// `stray` characters, which suggest a URL or a list.
absl::StatusOr<HostPort> ParseAddress(std::string_view text,
                                      std::string_view stray = "/, ");

// getaddrinfo()'s list of TCP addresses, or its error with the given code.
absl::StatusOr<std::shared_ptr<addrinfo>> FindAddresses(const HostPort& address,
                                                        absl::StatusCode code,
                                                        int flags = 0);

// One of the addresses that a target stands for.
struct Endpoint {
  std::string address;  // Numeric; the target itself if it did not resolve.
  std::string target;   // What the user gave.
  absl::Status resolution;

  bool operator==(const Endpoint&) const = default;
};

}  // namespace rowcall

#endif  // ROWCALL_NET_TRANSPORT_ADDRESS_H_
