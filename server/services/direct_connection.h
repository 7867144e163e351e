#ifndef ROWCALL_SERVER_SERVICES_DIRECT_CONNECTION_H_
#define ROWCALL_SERVER_SERVICES_DIRECT_CONNECTION_H_

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "net/transport/framed_socket.h"
#include "server/connections/connections.h"
#include "server/services/responder.h"

namespace rowcall {

// The server's end of a direct connection. It shows the shard service the same
// RpcStream as gRPC does, so the two transports share every rule of the
// protocol. Its own part is the token and the cutting off of a silent peer.
// All of its methods are for its loop's thread.
class DirectConnection final : private RpcStream {
 public:
  // What a loop's connections share.
  struct Shared {
    ServiceContext& context;
    Connections& connections;
    Epoll& epoll;
    // Thread-safe: runs a step on the loop, and then gives a connection a turn.
    std::function<void(DirectConnection&, std::function<void()>)> post;
    // Thread-safe: gives a connection a turn, if it is still there.
    std::function<void(DirectConnection*)> wake;
    // Thread-safe: has all the connections tick now.
    std::function<void()> nudge;
  };

  DirectConnection(Shared& shared, Descriptor socket);
  ~DirectConnection() override;

  void Notice(uint32_t events) { socket_.Notice(events); }

  // Does a few milliseconds of work at most. Returns whether more can be done
  // without a further event.
  bool TakeTurn();

  // Call ten times a second and when the server's state has changed, and follow
  // it with a turn. All events from before `now` must have had their turn.
  void Tick(Clock::time_point now);

  void Close();
  // Whether it may be destroyed.
  bool done() const { return state_ == State::kClosed && !offloaded_; }

 private:
  enum class State : uint8_t {
    kGreeting,  // The token has yet to come.
    kOpen,
    kFinishing,  // `last_status_` waits for a write that is under way.
    // The status is on its way. Closing with unread bytes would reset the
    // connection and could lose it, so the peer closes first.
    kLingering,
    kClosed,
  };

  void Read() override;
  void Write(codec::Message message) override;
  bool reading() const override { return reading_; }
  bool writing() const override { return writing_ || receiving_; }
  void Offload(WorkerPool& workers, std::function<void()> work,
               std::function<void()> then) override;
  std::function<void()> Waker() override {
    return [this] { shared_.wake(this); };
  }
  std::stop_token stop() const override { return stop_.get_token(); }
  void Finish(const absl::Status& status) override;

  absl::StatusOr<bool> Receive();
  absl::Status Admit(const codec::Received& token);
  void Deliver(codec::Received message);
  void Send();
  bool Linger();
  void StopReading(int64_t bytes);
  void Fail(const absl::Status& error);

  Shared& shared_;
  ServiceContext& context_;
  FramedSocket socket_;
  Reservation unfilled_;  // As FramedSocket::unfilled().
  State state_ = State::kGreeting;
  absl::Status last_status_;

  std::string token_;
  std::optional<Connections::Visit> visit_;
  std::unique_ptr<Responder> responder_;
  std::stop_source stop_;
  bool reading_ = true;
  bool writing_ = false;
  // Holds the response back, so that it answers all the messages that wait.
  bool receiving_ = false;
  bool offloaded_ = false;

  bool progressed_ = true;  // Since the last tick.
  Clock::time_point last_progress_;
  Clock::time_point next_authorization_;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_SERVICES_DIRECT_CONNECTION_H_
