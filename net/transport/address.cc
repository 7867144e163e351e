#include "net/transport/address.h"

#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall {

std::string HostPort::ToString() const {
  return host.find(':') == std::string::npos
             ? fmt::format("{}:{}", host, port)
             : fmt::format("[{}]:{}", host, port);
}

absl::StatusOr<HostPort> ParseAddress(std::string_view text,
                                      std::string_view stray) {
  if (const size_t colon = text.rfind(':'); colon != std::string_view::npos) {
    std::string_view host = text.substr(0, colon);
    const bool bracketed = host.starts_with('[') && host.ends_with(']');
    if (bracketed) host = host.substr(1, host.size() - 2);
    const bool plain = host.find_first_of(stray) == std::string_view::npos &&
                       (bracketed || host.find(':') == std::string_view::npos);
    const int64_t port = ParseIntegerKey(text.substr(colon + 1)).value_or(-1);
    if (!host.empty() && plain && port >= 0 && port <= 65535) {
      return HostPort{std::string(host), static_cast<int>(port)};
    }
  }
  return InvalidArgument(
      "{} is not a HOST:PORT such as 127.0.0.1:7400 or [::1]:7400",
      Quote(text));
}

absl::StatusOr<std::shared_ptr<addrinfo>> FindAddresses(const HostPort& address,
                                                        absl::StatusCode code,
                                                        int flags) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int error =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(),
                  &hints, &list);
  if (error != 0) return absl::Status(code, gai_strerror(error));
  return std::shared_ptr<addrinfo>(list, freeaddrinfo);
}

}  // namespace rowcall
