#include "server/connections/sockets.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/tcp.h>
#include <netdb.h>
#include <netinet/in.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <limits>
#include <memory>
#include <set>

#include "absl/strings/str_replace.h"
#include "core/base/status.h"
#include "net/transport/address.h"

namespace rowcall {
namespace {

// An address of either family, with IPv4 as IPv6 maps it.
struct Address {
  explicit Address(const sockaddr* address) {
    if (address->sa_family == AF_INET6) {
      const auto* six = reinterpret_cast<const sockaddr_in6*>(address);
      host = six->sin6_addr;
      port = ntohs(six->sin6_port);
      return;
    }
    const auto* four = reinterpret_cast<const sockaddr_in*>(address);
    host.s6_addr32[2] = htonl(0xffff);
    host.s6_addr32[3] = four->sin_addr.s_addr;
    port = ntohs(four->sin_port);
  }

  bool is_four() const { return IN6_IS_ADDR_V4MAPPED(&host); }
  bool is_loopback() const {
    return is_four() ? host.s6_addr[12] == IN_LOOPBACKNET
                     : IN6_IS_ADDR_LOOPBACK(&host);
  }
  bool is_wildcard() const {
    return is_four() ? host.s6_addr32[3] == 0 : IN6_IS_ADDR_UNSPECIFIED(&host);
  }

  std::string Text() const {
    std::array<char, INET6_ADDRSTRLEN> text{};
    inet_ntop(is_four() ? AF_INET : AF_INET6,
              is_four() ? &host.s6_addr[12] : host.s6_addr, text.data(),
              text.size());
    return fmt::format("{}:{}", text.data(), port);
  }

  in6_addr host{};
  uint16_t port = 0;
};

// Holds -1, with errno set, if it fails.
Descriptor ListenAt(const sockaddr* address, socklen_t size) {
  Descriptor made(socket(address->sa_family,
                         SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (made.get() < 0) return made;
  const int on = 1;
  const int off = 0;
  setsockopt(made.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (address->sa_family == AF_INET6) {
    setsockopt(made.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  }
  // The kernel lowers the backlog to its own limit.
  if (bind(made.get(), address, size) == 0 &&
      listen(made.get(), std::numeric_limits<int>::max()) == 0) {
    return made;
  }
  return Descriptor(-1);
}

Descriptor ListenEverywhere(uint16_t port) {
  const sockaddr_in6 six{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  Descriptor both =
      ListenAt(reinterpret_cast<const sockaddr*>(&six), sizeof six);
  if (both.get() >= 0 || errno == EADDRINUSE) return both;
  const sockaddr_in four{.sin_family = AF_INET, .sin_port = htons(port)};
  return ListenAt(reinterpret_cast<const sockaddr*>(&four), sizeof four);
}

std::optional<sockaddr_storage> PeerOf(int descriptor) {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  if (getpeername(descriptor, reinterpret_cast<sockaddr*>(&address), &size) !=
      0) {
    return std::nullopt;
  }
  return address;
}

}  // namespace

absl::StatusOr<ListeningSockets> Listen(const std::string& address) {
  const std::string context = "cannot listen on " + address;
  ASSIGN_OR_RETURN(const HostPort parts, ParseAddress(address));
  ASSIGN_OR_RETURN(
      const auto list,
      Annotated(FindAddresses(parts, InvalidArgument.code), context));

  // A name may stand for addresses that this host lacks, such as ::1. But if
  // one is taken, some callers would reach another program.
  ListeningSockets listening;
  std::set<std::string> tried;
  for (const addrinfo* info = list.get(); info != nullptr;
       info = info->ai_next) {
    const Address found(info->ai_addr);
    if (!tried.insert(found.Text()).second) continue;
    Descriptor socket = found.is_wildcard()
                            ? ListenEverywhere(found.port)
                            : ListenAt(info->ai_addr, info->ai_addrlen);
    if (socket.get() >= 0) {
      listening.sockets.push_back(std::move(socket));
      listening.only_loopback &= found.is_loopback();
    } else if (errno == EADDRINUSE) {
      return Unavailable(
          "{}: the address is already in use; stop what is using it or "
          "choose another port",
          context);
    }
  }
  if (listening.sockets.empty()) return ErrnoError(context);

  sockaddr_storage bound{};
  socklen_t size = sizeof bound;
  getsockname(listening.sockets[0].get(), reinterpret_cast<sockaddr*>(&bound),
              &size);
  listening.port = Address(reinterpret_cast<const sockaddr*>(&bound)).port;
  return listening;
}

std::optional<WatchedSocket> WatchedSocket::Create(int descriptor) {
  const std::optional<sockaddr_storage> address = PeerOf(descriptor);
  if (!address) return std::nullopt;
  WatchedSocket socket;
  socket.descriptor_ = descriptor;
  socket.address_ = *address;
  socket.peer_ = Address(reinterpret_cast<const sockaddr*>(&*address)).Text();
  return socket;
}

bool WatchedSocket::IsBehind(int descriptor) const {
  const std::optional<sockaddr_storage> address = PeerOf(descriptor);
  return address && std::memcmp(&*address, &address_, sizeof address_) == 0;
}

std::optional<WatchedSocket::Traffic> WatchedSocket::traffic() const {
  tcp_info info{};
  socklen_t size = sizeof info;
  getsockopt(descriptor_, IPPROTO_TCP, TCP_INFO, &info, &size);
  if (!IsBehind(descriptor_)) return std::nullopt;
  return Traffic{static_cast<int64_t>(info.tcpi_bytes_received),
                 static_cast<int64_t>(info.tcpi_bytes_acked)};
}

void WatchedSocket::Shutdown() const {
  // A copy cannot come to name something else between the check and the call.
  const Descriptor copy(fcntl(descriptor_, F_DUPFD_CLOEXEC, 0));
  if (IsBehind(copy.get())) shutdown(copy.get(), SHUT_RDWR);
}

std::string PeerFromUri(std::string_view uri) {
  std::string peer(uri.substr(uri.find(':') + 1));
  if (!uri.starts_with("ipv6:")) return peer;
  absl::StrReplaceAll({{"%5B", ""}, {"%5D", ""}, {"[", ""}, {"]", ""}}, &peer);
  if (const size_t zone = peer.find('%'); zone != std::string::npos) {
    peer.erase(zone, peer.rfind(':') - zone);
  }
  return peer;
}

}  // namespace rowcall
