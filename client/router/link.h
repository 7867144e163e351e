#ifndef ROWCALL_CLIENT_ROUTER_LINK_H_
#define ROWCALL_CLIENT_ROUTER_LINK_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "client/router/cluster_view.h"
#include "core/base/clock.h"
#include "core/lookup/plan.h"
#include "core/table/catalog.h"
#include "net/transport/transport.h"

namespace rowcall {

namespace v1 {
class Chunk;
class ExchangeRequest;
class ResponseHeader;
}  // namespace v1

struct Leg;

// One try at getting one part of a plan answered by one server. What it points
// to must last until it ends or is cancelled.
struct Attempt {
  Leg* leg = nullptr;
  const ShardCall* part = nullptr;
  const ModelInfo* model = nullptr;
  Clock::time_point started;
  Clock::time_point deadline;
};

// A stream to one server that reconnects by itself, and the calls on it. Calls
// that arrive while a write is under way go out together in the next. Not
// thread-safe.
class Link final : private Stream::Listener {
 public:
  class Owner {
   public:
    virtual ~Owner() = default;
    // The server's report, or why it is out of reach.
    virtual void OnReport(
        const Link& link,
        absl::StatusOr<std::shared_ptr<const Report>> news) = 0;
    // A broken stream ends its attempts with UNAVAILABLE.
    virtual void OnEnded(Link& link, const Attempt& attempt,
                         absl::StatusOr<Answer> answer) = 0;
  };

  Link(Endpoint endpoint, Transport& transport, Owner& owner);
  ~Link() override;

  // Only while connected. Returns an id for Cancel(), or why the server cannot
  // take the attempt. It goes out with the next Flush().
  absl::StatusOr<uint64_t> Start(const Attempt& attempt);
  void Cancel(uint64_t id);
  void Flush();

  // Reconnects and pings when those are due. Call every few milliseconds.
  void Tick(Clock::time_point now);

  // Tries to connect now rather than when it is due, unless it just has.
  // Returns whether an attempt is under way that is still worth waiting for.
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
  const std::string& server_id() const {
    return server_id_;
  }  // Empty unless connected.
  size_t outstanding() const { return outstanding_; }   // As CostOf().
  Clock::duration latency() const { return latency_; }  // Zero until known.

  // The part's cost, and that of making a call.
  static size_t CostOf(const ShardCall& part);
  // The most memory that one attempt at the part takes.
  static int64_t MostBytes(const ShardCall& part);

 private:
  struct Pending {
    Attempt attempt;
    size_t request_bytes = 0;
    bool sent = false;
    Answer answer;
  };

  // Only so much is sent before it is answered. The rest waits here, where it
  // can still expire or be cancelled at no cost to the server.
  struct Window {
    size_t used = 0;
    std::deque<uint64_t> unsent;  // May name attempts that were cancelled.
  };

  Window& WindowOf(const ShardCall& part);

  void OnWritable() override;
  void OnMessage(const codec::Received& message) override;
  void OnClosed(const absl::Status& why) override;

  void Connect(Clock::time_point now);
  void AddCalls(Window& window, v1::ExchangeRequest& request, size_t& bytes);
  absl::Status ReadNews(const v1::ResponseHeader& header);
  void ReadChunk(const v1::Chunk& chunk, const codec::Received& message,
                 PieceReader& payload);
  Pending Remove(uint64_t id);

  const Endpoint endpoint_;
  Transport& transport_;
  Owner& owner_;

  Stream* stream_ = nullptr;
  bool writable_ = false;
  bool greeted_ = false;
  std::string server_id_;
  size_t max_request_bytes_ = 0;

  absl::flat_hash_map<uint64_t, Pending> pending_;
  // Long calls have a window of their own, so that they hold up no others.
  Window short_calls_;
  Window long_calls_;
  bool long_first_ = false;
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

  // Kept for their capacity.
  std::unique_ptr<v1::ExchangeRequest> request_;
  std::unique_ptr<v1::ResponseHeader> header_;
};

}  // namespace rowcall

#endif  // ROWCALL_CLIENT_ROUTER_LINK_H_
