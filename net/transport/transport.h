// How a router's messages reach servers. The router knows only these
// interfaces, so a simulation can take the network's place.

#ifndef ROWCALL_NET_TRANSPORT_TRANSPORT_H_
#define ROWCALL_NET_TRANSPORT_TRANSPORT_H_

#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "core/base/clock.h"
#include "net/codec/message.h"
#include "net/transport/address.h"

namespace rowcall {

// What users see the two transports called.
inline constexpr std::string_view kDirectName = "direct";
inline constexpr std::string_view kGrpcName = "grpc";

// One ShardService.Exchange stream on a connection of its own. Its listener is
// called only from the transport's Dispatch() and Tick(), never from the
// stream's own methods.
class Stream {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnWritable() = 0;
    // A message that starts with `head` is arriving. Appends where its bytes
    // should go from the offset `from` on, for as far as it knows. The rooms
    // are written to only before this event is over.
    virtual void FindRooms(Piece head, size_t from,
                           std::vector<Room>& rooms) = 0;
    virtual void OnMessage(const codec::Received& message) = 0;
    // The stream is gone: neither write to it nor abandon it.
    virtual void OnClosed(const absl::Status& why) = 0;
  };

  // Not before OnWritable(). Returns whether another message may follow at
  // once; otherwise that must wait for the next OnWritable(). Also listens.
  virtual bool Write(codec::Message message) = 0;

  // After an OnMessage(), the next one or OnClosed() may be held back until
  // this is called. Debian 12's gRPC sends a window update for it, which is
  // best left until a request is on its way.
  virtual void Listen() = 0;

  // Ends the stream. Its listener hears no more.
  virtual void Abandon() = 0;

  // kDirectName or kGrpcName. Not before OnWritable().
  virtual std::string_view transport() const = 0;

 protected:
  ~Stream() = default;
};

// Opens streams, owns them and delivers their events. Wait() may run beside the
// other methods of the transport and its streams; those need a common lock.
class Transport {
 public:
  // Abandons the streams that are left.
  virtual ~Transport() = default;

  virtual Stream* Open(const Endpoint& endpoint,
                       Stream::Listener& listener) = 0;

  // Returns whether an event came within `patience`. If so, the same thread
  // must call Dispatch() before any thread waits again.
  virtual bool Wait(Clock::duration patience) = 0;

  // Calls the listener that the event concerns.
  virtual void Dispatch() = 0;

  // Call every few milliseconds, on the thread that waits, and not between
  // Wait() and Dispatch().
  virtual void Tick(Clock::time_point /*now*/) {}
};

}  // namespace rowcall

#endif  // ROWCALL_NET_TRANSPORT_TRANSPORT_H_
