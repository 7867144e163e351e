#include "server/address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <memory>

#include "client/flags/values.h"
#include "core/base/status.h"

namespace rowcall {
namespace {

bool IsLoopback(const addrinfo& info) {
  if (info.ai_family == AF_INET6) {
    return IN6_IS_ADDR_LOOPBACK(
        &reinterpret_cast<const sockaddr_in6*>(info.ai_addr)->sin6_addr);
  }
  const auto* address = reinterpret_cast<const sockaddr_in*>(info.ai_addr);
  return ntohl(address->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

// 0, or the errno.
int TryBinding(const addrinfo& info) {
  const int fd = socket(info.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0) return errno;
  const int on = 1;
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const int error = bind(fd, info.ai_addr, info.ai_addrlen) == 0 ? 0 : errno;
  close(fd);
  return error;
}

}  // namespace

absl::StatusOr<Reach> TryListening(const std::string& address) {
  const std::string context = "cannot listen on " + address;
  ASSIGN_OR_RETURN(flags::HostPort parts, flags::ParseAddress(address));
  std::erase_if(parts.host, [](char c) { return c == '[' || c == ']'; });

  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (const int error =
          getaddrinfo(parts.host.c_str(), std::to_string(parts.port).c_str(),
                      &hints, &list)) {
    return InvalidArgument("{}: {}", context, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list,
                                                             freeaddrinfo);

  // A name may stand for addresses that this host lacks, such as ::1. But if
  // one is taken, some callers would reach another program.
  Reach reach = Reach::kLoopback;
  bool usable = false;
  int error = 0;
  for (const addrinfo* info = list; info != nullptr; info = info->ai_next) {
    error = TryBinding(*info);
    if (error == EADDRINUSE) {
      return Unavailable(
          "{}: the address is already in use; stop what is using it or "
          "choose another port",
          context);
    }
    usable |= error == 0;
    if (!IsLoopback(*info)) reach = Reach::kNetwork;
  }
  if (usable) return reach;
  errno = error;
  return ErrnoError(context);
}

}  // namespace rowcall
