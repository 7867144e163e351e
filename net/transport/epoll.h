#ifndef ROWCALL_NET_TRANSPORT_EPOLL_H_
#define ROWCALL_NET_TRANSPORT_EPOLL_H_

#include <sys/epoll.h>

#include <array>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "core/base/clock.h"
#include "core/base/descriptor.h"

namespace rowcall {

// Lets one thread wait for many sockets. An event is reported once, when it
// happens, so its reader must remember it until the socket has been emptied.
// One thread at a time may Wait(); the other methods are for any thread.
class Epoll {
 public:
  static absl::StatusOr<Epoll> Create();

  // The socket's events will carry `tag`, which must not be null.
  absl::Status Watch(int socket, void* tag);
  // Reports the socket again, if it is still readable or writable.
  void Repeat(int socket, void* tag);
  // Call before closing the socket, of which a forked child may have a copy.
  void Forget(int socket);

  // The events last until the next call. One with a null tag is from Wake().
  std::span<const epoll_event> Wait(Clock::duration patience);
  void Wake();

  // Readable while Wait() would return at once.
  int descriptor() const { return epoll_.get(); }

 private:
  Epoll(Descriptor epoll, Descriptor bell)
      : epoll_(std::move(epoll)), bell_(std::move(bell)) {}

  Descriptor epoll_;
  Descriptor bell_;
  std::array<epoll_event, 64> events_{};
};

}  // namespace rowcall

#endif  // ROWCALL_NET_TRANSPORT_EPOLL_H_
