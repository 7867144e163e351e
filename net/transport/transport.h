// The router's only contact with gRPC: streams, and the queue of their events.

#ifndef ROWCALL_NET_TRANSPORT_TRANSPORT_H_
#define ROWCALL_NET_TRANSPORT_TRANSPORT_H_

#include <memory>

#include "absl/status/status.h"
#include "core/base/clock.h"
#include "net/codec/message.h"
#include "net/transport/address.h"
#include "net/transport/dialer.h"

namespace rowcall {

// One ShardService.Exchange stream on a connection of its own.
class Stream {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnWritable() = 0;
    virtual void OnMessage(const codec::Received& message) = 0;
    // The stream is gone: neither write to it nor abandon it.
    virtual void OnClosed(const absl::Status& why) = 0;
  };

  // Once after each OnWritable(). Also listens.
  virtual void Write(codec::Message message) = 0;

  // After an OnMessage(), neither another nor OnClosed() comes until this is
  // called. Debian 12's gRPC sends a window update for it, which is best left
  // until a request is on its way.
  virtual void Listen() = 0;

  // Ends the stream. Its listener hears no more.
  virtual void Abandon() = 0;

 protected:
  ~Stream() = default;
};

// Owns its streams. Next() may run beside the other methods of the transport
// and its streams; those need a common lock.
class Transport {
 public:
  struct Event {
    void* tag = nullptr;  // Null if nothing happened.
    bool ok = false;
  };

  explicit Transport(Dialer dialer);
  ~Transport();

  Stream* Open(const Endpoint& endpoint, Stream::Listener& listener);

  Event Next(Clock::duration patience);

  // Calls the listener that the event concerns.
  void Dispatch(Event event);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rowcall

#endif  // ROWCALL_NET_TRANSPORT_TRANSPORT_H_
