#include "server/connections/listener.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/resource.h>

#include <cerrno>
#include <chrono>
#include <span>
#include <utility>
#include <vector>

#include "core/base/clock.h"
#include "net/transport/framed_socket.h"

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
                   Epoll epoll, Options options)
    : listening_(std::move(listening)),
      connections_(connections),
      epoll_(std::move(epoll)),
      options_(std::move(options)),
      thread_(std::bind_front(&Listener::Run, this)) {}

void Listener::Run(const std::stop_token& stop) {
  std::vector<pollfd> sockets = {{.fd = epoll_.descriptor(), .events = POLLIN}};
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
    if (sockets[0].revents != 0) {
      for (const epoll_event& event : epoll_.Wait({})) {
        Decide(*static_cast<Undecided*>(event.data.ptr));
      }
    }
    for (const pollfd& socket : std::span(sockets).subspan(1)) {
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
    CloseSilent(now);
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
  if (!connections_.Add(socket.get())) return true;
  if (!options_.serve_direct) {
    options_.serve_grpc(listening, socket.Release());
    return true;
  }
  const int number = socket.get();
  Undecided added{std::move(socket), listening, After(options_.write_timeout)};
  const auto place = undecided_.emplace(number, std::move(added)).first;
  if (!epoll_.Watch(number, &place->second).ok()) undecided_.erase(place);
  return true;
}

void Listener::Decide(Undecided& connection) {
  const int number = connection.socket.get();
  char first = 0;
  const ssize_t peeked = recv(number, &first, 1, MSG_PEEK);
  if (peeked < 0 && errno == EAGAIN) return;
  epoll_.Forget(number);
  if (peeked > 0 && first == kPreface[0]) {
    options_.serve_direct(std::move(connection.socket));
  } else if (peeked > 0) {
    options_.serve_grpc(connection.listening, connection.socket.Release());
  }
  undecided_.erase(number);
}

// Shutting a socket down makes an event, on which Decide() closes it.
void Listener::CloseSilent(Clock::time_point now) {
  for (const auto& [number, connection] : undecided_) {
    char first = 0;
    if (now > connection.deadline && recv(number, &first, 1, MSG_PEEK) < 0) {
      shutdown(number, SHUT_RDWR);
    }
  }
}

}  // namespace rowcall
