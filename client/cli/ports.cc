#include "client/cli/ports.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <memory>

#include "core/base/text.h"
#include "flags/program.h"
#include "flags/values.h"
#include "net/transport/address.h"

namespace rowcall::cli {

PortClaims::~PortClaims() {
  for (const int socket : sockets_) close(socket);
}

absl::StatusOr<std::vector<std::string>> PortClaims::Claim(
    std::string_view first, int count) {
  ASSIGN_OR_RETURN(const HostPort start, ParseAddress(first));
  if (start.port == 0 || start.port + count > 65536) {
    return flags::UsageError(
        "{} cannot start a run of {} ports; give a port from 1 to {}",
        Quote(first), count, 65536 - count);
  }
  std::vector<std::string> addresses;
  for (int port = start.port; port < start.port + count; ++port) {
    const HostPort address{start.host, port};
    RETURN_IF_ERROR(Listen(address));
    addresses.push_back(address.ToString());
  }
  return addresses;
}

absl::Status PortClaims::Listen(const HostPort& address) {
  const std::string context = "cannot listen on " + address.ToString();
  const auto& [host, port] = address;
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(),
                                    &hints, &found);
      error != 0) {
    return NotFound("{}: {}", context, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found,
                                                                 freeaddrinfo);
  const int descriptor = socket(found->ai_family, SOCK_STREAM, 0);
  if (descriptor < 0) return ErrnoError(context);
  sockets_.push_back(descriptor);
  const int on = 1;
  setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (bind(descriptor, found->ai_addr, found->ai_addrlen) != 0 ||
      listen(descriptor, 0) != 0) {
    return ErrnoError(context);
  }
  return absl::OkStatus();
}

}  // namespace rowcall::cli
