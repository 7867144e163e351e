#ifndef ROWCALL_NET_TRANSPORT_DIRECT_TRANSPORT_H_
#define ROWCALL_NET_TRANSPORT_DIRECT_TRANSPORT_H_

#include <list>
#include <optional>
#include <span>
#include <vector>

#include "net/transport/dialer.h"
#include "net/transport/epoll.h"
#include "net/transport/framed_socket.h"
#include "net/transport/transport.h"

namespace rowcall {

// A Stream of frames on a plain TCP connection. It becomes writable only once
// the server has sent its preface. If the connection is made and no preface
// comes back, it closes with UNIMPLEMENTED.
class DirectStream final : public Stream {
 public:
  DirectStream(const Dialer& dialer, Epoll& epoll, Listener& listener)
      : dialer_(dialer), epoll_(epoll), listener_(&listener) {}

  bool Write(codec::Message message) override;
  void Listen() override {}
  void Abandon() override { listener_ = nullptr; }
  std::string_view transport() const override { return kDirectName; }

  // Empty until TCP's handshake is over.
  std::optional<Clock::time_point> connected() const { return connected_; }

 private:
  friend class DirectTransport;

  absl::Status Connect(const Endpoint& endpoint);
  void Handle(uint32_t events);
  absl::Status Read();
  void Flush();
  void Close(const absl::Status& why);

  const Dialer& dialer_;
  Epoll& epoll_;
  Listener* listener_;    // Null once the stream is over.
  absl::Status failure_;  // Of Connect().
  std::optional<FramedSocket> socket_;
  std::optional<Clock::time_point> connected_;
  bool sent_token_ = false;
  bool owes_writable_ = false;
  std::vector<Room> rooms_;  // Kept for its capacity.
};

// The direct transport. A lookup costs it one write and one read, where gRPC
// takes two more packets and several times the CPU time.
class DirectTransport final : public Transport {
 public:
  DirectTransport(Dialer dialer, Epoll epoll);

  DirectStream* Open(const Endpoint& endpoint,
                     Stream::Listener& listener) override;
  bool Wait(Clock::duration patience) override;
  void Dispatch() override;
  void Tick(Clock::time_point now) override;

  Epoll& epoll() { return epoll_; }

 private:
  const Dialer dialer_;
  Epoll epoll_;
  // Wait() may have an event of a stream that has since been abandoned, so only
  // Tick() destroys streams.
  std::list<DirectStream> streams_;
  std::span<const epoll_event> events_;
};

}  // namespace rowcall

#endif  // ROWCALL_NET_TRANSPORT_DIRECT_TRANSPORT_H_
