#include "net/transport/epoll.h"

#include <sys/eventfd.h>

#include <algorithm>

#include "core/base/status.h"

namespace rowcall {
namespace {

constexpr uint32_t kSocketEvents = EPOLLIN | EPOLLOUT | EPOLLRDHUP;

bool Control(int epoll, int operation, int descriptor, uint32_t events,
             void* tag) {
  epoll_event event{.events = events | EPOLLET, .data = {.ptr = tag}};
  return epoll_ctl(epoll, operation, descriptor, &event) == 0;
}

}  // namespace

absl::StatusOr<Epoll> Epoll::Create() {
  Descriptor epoll(epoll_create1(EPOLL_CLOEXEC));
  Descriptor bell(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (epoll.get() < 0 || bell.get() < 0 ||
      !Control(epoll.get(), EPOLL_CTL_ADD, bell.get(), EPOLLIN, nullptr)) {
    return ErrnoError("cannot wait for sockets");
  }
  return Epoll(std::move(epoll), std::move(bell));
}

absl::Status Epoll::Watch(int socket, void* tag) {
  return Control(epoll_.get(), EPOLL_CTL_ADD, socket, kSocketEvents, tag)
             ? absl::OkStatus()
             : ErrnoError("cannot wait for a socket");
}

void Epoll::Repeat(int socket, void* tag) {
  Control(epoll_.get(), EPOLL_CTL_MOD, socket, kSocketEvents, tag);
}

void Epoll::Forget(int socket) {
  Control(epoll_.get(), EPOLL_CTL_DEL, socket, 0, nullptr);
}

std::span<const epoll_event> Epoll::Wait(Clock::duration patience) {
  const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(
      std::max(patience, Clock::duration::zero()));
  const int count = epoll_wait(epoll_.get(), events_.data(), events_.size(),
                               static_cast<int>(timeout.count()));
  return std::span(events_).first(std::max(count, 0));
}

// Each write is an event, so the count need never be read.
void Epoll::Wake() { eventfd_write(bell_.get(), 1); }

}  // namespace rowcall
