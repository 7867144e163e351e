// What the server asks of the operating system's sockets.

#ifndef ROWCALL_SERVER_CONNECTIONS_SOCKETS_H_
#define ROWCALL_SERVER_CONNECTIONS_SOCKETS_H_

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/descriptor.h"

namespace rowcall {

struct ListeningSockets {
  std::vector<Descriptor> sockets;  // Non-blocking.
  int port = 0;
  bool only_loopback = true;
};

// Listens on all that HOST:PORT stands for. Either family's wildcard stands for
// both families. The error gives the system's reason.
absl::StatusOr<ListeningSockets> Listen(const std::string& address);

// Reads the byte counts of a socket that another thread owns, and can shut it
// down. That thread may close the socket at any time, and its descriptor may
// then be reused, so each method checks that the descriptor still has the same
// peer.
class WatchedSocket {
 public:
  // Empty if it is no longer connected.
  static std::optional<WatchedSocket> Create(int descriptor);

  int descriptor() const { return descriptor_; }
  const std::string& peer() const { return peer_; }

  // Bytes so far.
  struct Traffic {
    int64_t received = 0;
    int64_t delivered = 0;  // Those that the peer has acknowledged.
  };

  // Empty once it has closed.
  std::optional<Traffic> traffic() const;

  // Ends the connection, so that its owner closes it.
  void Shutdown() const;

 private:
  WatchedSocket() = default;

  bool IsBehind(int descriptor) const;

  int descriptor_ = -1;
  sockaddr_storage address_{};
  std::string peer_;
};

// Converts gRPC's name for a peer, such as "ipv6:%5B::1%5D:80", to the form of
// WatchedSocket::peer().
std::string PeerFromUri(std::string_view uri);

}  // namespace rowcall

#endif  // ROWCALL_SERVER_CONNECTIONS_SOCKETS_H_
