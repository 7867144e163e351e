#include "client/router/resolver.h"

#include <netdb.h>

#include <array>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <set>

#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall {
namespace {

constexpr std::chrono::seconds kInterval{1};

absl::StatusOr<std::vector<Endpoint>> Resolve(const std::string& target,
                                              int flags) {
  const HostPort address = *ParseAddress(target, /*stray=*/"");
  ASSIGN_OR_RETURN(const auto list,
                   Annotated(FindAddresses(address, Unavailable.code, flags),
                             "cannot resolve " + Quote(address.host)));
  std::vector<Endpoint> endpoints;
  for (const addrinfo* entry = list.get(); entry != nullptr;
       entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> numeric{};
    if (getnameinfo(entry->ai_addr, entry->ai_addrlen, numeric.data(),
                    numeric.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
      continue;
    }
    endpoints.push_back(
        {HostPort{numeric.data(), address.port}.ToString(), target});
  }
  return endpoints;
}

void Follow(const std::stop_token& stop, const std::vector<std::string>& names,
            Membership& membership) {
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::set<std::string> resolved;
  while (!stop.stop_requested()) {
    for (const std::string& name : names) {
      const auto endpoints = Resolve(name, 0);
      if (endpoints.ok()) {
        resolved.insert(name);
        membership.SetEndpoints(name, *endpoints);
      } else if (!resolved.contains(name)) {  // A DNS outage drops no server.
        membership.SetEndpoints(name, {{name, name, endpoints.status()}});
      }
    }
    std::unique_lock lock(mutex);
    stopped.wait_for(lock, stop, kInterval, [] { return false; });
  }
}

}  // namespace

absl::Status CheckTarget(const std::string& target) {
  // One odd host must not stop a router that has other replicas.
  if (ParseAddress(target, /*stray=*/"").value_or(HostPort{}).port != 0)
    return absl::OkStatus();
  return InvalidArgument("the address {} is not HOST:PORT or [IPV6]:PORT",
                         Quote(target));
}

Resolver::Resolver(const std::vector<std::string>& targets,
                   Membership& membership) {
  std::vector<std::string> names;
  for (const std::string& target : targets) {
    if (const auto endpoints = Resolve(target, AI_NUMERICHOST);
        endpoints.ok()) {
      membership.SetEndpoints(target, *endpoints);
    } else {
      names.push_back(target);
    }
  }
  if (!names.empty())
    thread_ = std::jthread(Follow, std::move(names), std::ref(membership));
}

}  // namespace rowcall
