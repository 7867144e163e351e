#include "server/connections/listener.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/resource.h>

#include <cerrno>
#include <chrono>
#include <utility>
#include <vector>

#include "core/base/clock.h"

namespace rowcall {
namespace {

// A fast network brings several MiB in the shorter of these. Bytes that fit in
// memory which the process has already are in no hurry to be counted.
constexpr std::chrono::milliseconds kWhileGrowing{4};
constexpr std::chrono::milliseconds kOtherwise{100};

int64_t PageFaults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt;
}

}  // namespace

Listener::Listener(ListeningSockets listening, Connections& connections,
                   Options options)
    : listening_(std::move(listening)),
      connections_(connections),
      options_(std::move(options)),
      thread_(std::bind_front(&Listener::Run, this)) {}

void Listener::Run(const std::stop_token& stop) {
  std::vector<pollfd> sockets;
  sockets.reserve(listening_.sockets.size());
  for (const Descriptor& socket : listening_.sockets) {
    sockets.push_back({.fd = socket.get(), .events = POLLIN});
  }
  // This refuses new connections at once, and ends the wait below.
  const std::stop_callback on_stop(stop, [this] {
    for (const Descriptor& socket : listening_.sockets) {
      shutdown(socket.get(), SHUT_RDWR);
    }
  });
  Clock::time_point inspected;
  int64_t faults = 0;
  while (!stop.stop_requested()) {
    poll(sockets.data(), sockets.size(),
         (connections_.empty() ? kOtherwise : kWhileGrowing).count());
    for (const pollfd& socket : sockets) {
      // Meanwhile the connection waits in the kernel's backlog.
      if (socket.revents != 0 && !Accept(socket.fd)) {
        std::this_thread::sleep_for(kWhileGrowing);
      }
    }
    const Clock::time_point now = Clock::now();
    if (now - inspected < kWhileGrowing) continue;
    const int64_t before = std::exchange(faults, PageFaults());
    if (faults == before && now - inspected < kOtherwise) continue;
    inspected = now;
    connections_.Inspect();
    options_.after_inspection();
  }
}

bool Listener::Accept(int listening) {
  if (!connections_.MakeRoom()) return false;
  Descriptor socket(
      accept4(listening, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (socket.get() < 0) return errno == EAGAIN || errno == ECONNABORTED;
  const int on = 1;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  // Cancelling an RPC cannot end a write that is stuck on a full socket; only
  // closing the connection frees its bytes.
  const auto timeout =
      static_cast<int>(absl::ToInt64Milliseconds(options_.write_timeout));
  setsockopt(socket.get(), IPPROTO_TCP, TCP_USER_TIMEOUT, &timeout,
             sizeof timeout);
  if (connections_.Add(socket.get())) {
    options_.serve(listening, socket.Release());
  }
  return true;
}

}  // namespace rowcall
