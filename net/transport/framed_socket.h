// The direct transport's wire format. shard.proto defines it.

#ifndef ROWCALL_NET_TRANSPORT_FRAMED_SOCKET_H_
#define ROWCALL_NET_TRANSPORT_FRAMED_SOCKET_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/base/descriptor.h"
#include "net/codec/message.h"
#include "net/transport/epoll.h"

namespace rowcall {

// What each end sends first. It is as long as HTTP/2's preface and ends as a
// request of HTTP/1 does, so that a server of either kind refuses it at once.
inline constexpr std::string_view kPreface = "ROWCALL * DIRECT/1.0\r\n\r\n";

// One end of a direct connection, for routers and servers alike. It turns a
// non-blocking socket's bytes into messages and back, and never waits. Memory
// for a message is allocated as its bytes come, so a length alone costs little.
// Not thread-safe.
class FramedSocket {
 public:
  // Queues the preface for Flush(). `epoll` must outlive the object.
  FramedSocket(Descriptor socket, Epoll& epoll);
  FramedSocket(const FramedSocket&) = delete;
  ~FramedSocket() { epoll_.Forget(socket_.get()); }

  int descriptor() const { return socket_.get(); }

  // Takes the events that `epoll` reported for the socket.
  void Notice(uint32_t events);

  // Whether Receive() may find anything.
  bool readable() const { return readable_; }
  // Whether the peer has gone, though some of its bytes may still be unread.
  bool hung_up() const { return hung_up_; }

  // Reads from the socket once, and fails if the connection has ended. Call it
  // only when Next() has no message. The next bytes of the message that is
  // arriving go to `rooms`, in order, and its pieces will point there.
  absl::Status Receive(std::span<const Room> rooms = {});

  // The next whole message, if it has come. Fails with UNIMPLEMENTED if the
  // peer's preface is wrong, with RESOURCE_EXHAUSTED if the message is longer
  // than `limit`, and with the peer's status if it has ended the stream.
  absl::StatusOr<std::optional<codec::Received>> Next(size_t limit);

  // Whether Next() has seen the peer's preface.
  bool greeted() const { return greeted_; }

  // Of the message that is arriving: its first bytes, how many have come, and
  // the memory that is allocated for those that have not.
  Piece head() const;
  size_t arrived() const { return arrived_; }
  size_t unfilled() const { return room_.size(); }

  // Drops what has come, and reads once more in order to drop that too. Fails
  // as Receive() does.
  absl::Status Discard();

  // These queue a message, or the status that ends the stream. The one before
  // must have been flushed.
  void Write(codec::Message message);
  void WriteEnd(const absl::Status& status);

  // Sends what the socket will take, and returns whether that was everything.
  // If the connection has broken, Receive() says so.
  bool Flush();
  bool flushed() const { return lead_.empty(); }

 private:
  absl::Status StartMessage(size_t limit);
  void AddBlock();
  void AddPiece(Piece piece);
  void Queue(codec::Message message, uint32_t flags);

  const Descriptor socket_;
  Epoll& epoll_;
  bool readable_ = true;
  bool writable_ = true;
  bool hung_up_ = false;
  int write_error_ = 0;

  // Bytes that no message has taken yet. One read fetches many small messages.
  std::array<std::byte, size_t{16} << 10> staging_;
  Piece staged_{staging_.data(), 0};
  bool greeted_ = false;

  // The message that is arriving.
  std::optional<size_t> size_;
  bool is_end_ = false;
  size_t arrived_ = 0;
  codec::Received message_;
  Room room_;  // What is left of its last block.

  // What is being sent: the preface, or a length and a message.
  std::string lead_{kPreface};
  codec::Message outgoing_;
  size_t sent_ = 0;
};

}  // namespace rowcall

#endif  // ROWCALL_NET_TRANSPORT_FRAMED_SOCKET_H_
