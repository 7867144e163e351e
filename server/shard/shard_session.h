#ifndef ROWCALL_SERVER_SHARD_SHARD_SESSION_H_
#define ROWCALL_SERVER_SHARD_SHARD_SESSION_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "server/shard/call_queue.h"

namespace rowcall {

// A server's side of the shard protocol with one router: the greeting, reports,
// pings and calls. It knows only messages, so any transport can carry it.
//
// The transport hands each request to Read() and then Take(), and asks for a
// response whenever it could send one, the catalog has changed or the context's
// `wake` was called. An error ends the stream. Not thread-safe, except for
// Read().
class ShardSession {
 public:
  using Batch = CallQueue::Batch;

  explicit ShardSession(const ShardContext& context)
      : context_(context), calls_(context) {}

  // Parses an ExchangeRequest, which for a large one is best left to a worker.
  absl::StatusOr<Batch> Read(Piece request) const {
    return calls_.Read(request);
  }
  absl::Status Take(Batch batch);

  // Whether to read another request. A router keeps far fewer calls in flight.
  bool has_room() const { return calls_.size() < 256; }
  // Whether the router is waiting for nothing.
  bool idle() const { return calls_.empty() && !owes_pong_; }

  // Does the next stretch of work, and returns its ExchangeResponse. Call
  // OnSent() before asking for another.
  std::optional<codec::Message> Respond();
  void OnSent() { calls_.OnSent(); }

 private:
  const ShardContext context_;
  CallQueue calls_;
  uint32_t protocol_ = 0;  // Until the router has greeted.
  bool owes_pong_ = false;
  std::shared_ptr<const Report> reported_;
  v1::ResponseHeader header_;  // Kept for its capacity.
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_SHARD_SHARD_SESSION_H_
