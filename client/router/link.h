#ifndef ROWCALL_CLIENT_ROUTER_LINK_H_
#define ROWCALL_CLIENT_ROUTER_LINK_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "client/router/running_lookup.h"
#include "core/base/clock.h"
#include "core/lookup/plan.h"
#include "core/table/catalog.h"
#include "core/usage/id_sampler.h"
#include "net/transport/transport.h"

namespace rowcall {

namespace v1 {
class Chunk;
class ResponseHeader;
}  // namespace v1

// A lane's connection to one server. It reconnects by itself, notices silence,
// and speaks the router's side of the shard protocol, so that the Dispatcher
// deals only in attempts that start and end. Attempts that start between two
// flushes, or while a write is under way, share a message. Not thread-safe.
class Link final : private Stream::Listener {
 public:
  class Owner {
   public:
    virtual ~Owner() = default;
    // The server's report, or why it is out of reach.
    virtual void OnReport(
        const Link& link,
        absl::StatusOr<std::shared_ptr<const Report>> news) = 0;
    // The call's attempt on `link` has ended, and has its answer if `status` is
    // OK. A broken stream ends its attempts with UNAVAILABLE.
    virtual void OnEnded(Link& link, RemoteCall& call, absl::Status status) = 0;
  };

  Link(Endpoint endpoint, Transport& transport, Owner& owner);
  ~Link() override;

  // Adds an attempt to `call`, which must last until that ends or is cancelled,
  // or says why the server cannot take it. It goes out with the next Flush().
  // Only while connected.
  absl::Status Start(RemoteCall& call, bool from_disk, Clock::time_point now);
  // Ends a running attempt, and does not tell the owner.
  void Cancel(RemoteCall& call);
  // Likewise goes out with the next Flush(), unless a newer one comes first.
  void SendSample(const IdSample& sample);
  void Flush();

  // Reconnects and pings when those are due. Call every few milliseconds.
  void Tick(Clock::time_point now);

  // Tries to connect now rather than when it is due, unless it just has.
  // Returns whether a connection is being made that is still worth waiting for.
  bool Hurry(Clock::time_point now);

  void Drop(const absl::Status& why);

  // Sets the server aside until it answers a ping within `allowance`.
  void MarkSlow(Clock::duration allowance) { slow_allowance_ = allowance; }
  bool slow() const { return slow_allowance_ != Clock::duration::zero(); }
  // Whether such a ping is out and could still come back in time.
  bool Probing(Clock::time_point now) const {
    return awaits_pong_ && now < pinged_ + slow_allowance_;
  }

  const Endpoint& endpoint() const { return endpoint_; }
  // Empty unless connected.
  const std::string& server_id() const { return server_id_; }
  std::string_view transport() const {
    return server_id_.empty() ? "" : stream_->transport();
  }
  bool takes_samples() const { return takes_samples_; }  // While connected.
  size_t outstanding() const { return outstanding_; }    // As CostOf().
  Clock::duration latency() const { return latency_; }   // Zero until known.

  // The work's cost, and that of sending it.
  static size_t CostOf(const ShardCall& work);
  // The most memory that one attempt at it takes.
  static int64_t MostBytes(const ShardCall& work);

 private:
  // Only so much is sent before it is answered. The rest waits here, where it
  // can still expire or be cancelled at no cost to the server.
  struct Window {
    size_t used = 0;
    std::deque<uint64_t> unsent;  // May name attempts that were cancelled.
  };

  void OnWritable() override;
  void FindRooms(Piece head, size_t from, std::vector<Room>& rooms) override;
  void OnMessage(const codec::Received& message) override;
  void OnClosed(const absl::Status& why) override;

  void Connect(Clock::time_point now);
  bool WriteMessage();
  void AddControls(codec::Message& request);
  void AddCalls(Window& window, codec::Message& request, size_t& call_bytes);
  absl::Status ReadNews(const v1::ResponseHeader& header);
  void ReadChunk(const v1::Chunk& chunk, const codec::Received& message,
                 PieceReader& payload, Clock::time_point now);
  Attempt& End(RemoteCall& call);

  const Endpoint endpoint_;
  Transport& transport_;
  Owner& owner_;

  Stream* stream_ = nullptr;
  bool writable_ = false;
  bool greeted_ = false;
  std::string server_id_;
  size_t max_request_bytes_ = 0;
  bool takes_samples_ = false;
  std::optional<codec::Message> sample_;

  absl::flat_hash_map<uint64_t, RemoteCall*> running_;  // By attempt.
  // Long calls, and calls that may wait for a disk or a scan, have windows of
  // their own, so that they hold up no others.
  std::array<Window, 4> windows_;
  size_t first_window_ = 0;
  std::vector<uint64_t> cancelled_;
  uint64_t last_id_ = 0;
  size_t outstanding_ = 0;
  Clock::duration latency_{};

  Clock::time_point dialed_;
  Clock::time_point next_tick_;
  Clock::duration backoff_{};
  int silent_beats_ = 0;
  bool wants_ping_ = false;
  bool awaits_pong_ = false;
  Clock::time_point pinged_;
  Clock::duration slow_allowance_{};

  std::unique_ptr<v1::ResponseHeader> header_;  // Kept for its capacity.
};

}  // namespace rowcall

#endif  // ROWCALL_CLIENT_ROUTER_LINK_H_
