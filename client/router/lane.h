#ifndef ROWCALL_CLIENT_ROUTER_LANE_H_
#define ROWCALL_CLIENT_ROUTER_LANE_H_

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/router/call.h"
#include "client/router/cluster_router.h"
#include "client/router/dispatcher.h"
#include "client/router/membership.h"
#include "core/base/worker_pool.h"
#include "net/transport/transport.h"

namespace rowcall {

// One stream to each server, and the calls that use them, from admission to
// the merged reply. Thread-safe.
//
// One thread at a time polls the streams. A blocking caller does so itself if
// no other thread is, which saves it the two thread switches that would
// otherwise be a third of a small lookup. The lane's own thread polls for
// asynchronous calls, and now and then when the lane is idle.
class Lane {
 public:
  // What a router's lanes have in common.
  struct Shared {
    const Router::Options& options;
    const ClusterRouter::Extras& extras;
    Membership& membership;
    WorkerPool& workers;  // For large asynchronous calls.
    MemoryAccount& memory;
    std::atomic<int64_t> calls{0};
    // The local parts that the workers are answering, and their cost.
    std::atomic<int64_t> long_parts{0};
    std::atomic<int64_t> long_cost{0};
  };

  Lane(Shared& shared, Dialer dialer, bool reports);

  // Cancels the calls that are running, and refuses new ones.
  void Stop();

  absl::StatusOr<Reply> Lookup(const Request& request);
  // `memory` is as for ClusterRouter::LookupWithin(), or null.
  void LookupAsync(Request request, Client::Callback done, Reservation* memory);

 private:
  using CallPtr = std::shared_ptr<Call>;
  using Lock = std::unique_lock<std::mutex>;

  // These run without the lock.
  absl::Status Admit(const CallPtr& call);
  void Shed() const;
  void Launch(const CallPtr& call);
  absl::Status CheckRequest(Call& call, const ClusterView& view);
  absl::Status MakeParts(Call& call, const ClusterView& view);
  absl::Status Reserve(Call& call, int64_t bytes) const;
  absl::Status CheckWorkersQueue(const Call& call) const;
  void Send(const CallPtr& call, const ClusterView& view,
            const absl::Status& planned);
  void AnswerLocally(const CallPtr& call, Clock::time_point started);
  void Deliver(const CallPtr& call);
  absl::StatusOr<Reply> Conclude(Call& call);
  void Run();

  // These need the lock.
  void Settle(Call& call);
  void Abort(Call& call, absl::Status error);
  void RunTimers(Clock::time_point now);
  void HandOver();
  // Unlocks, and does what was put off until then.
  void Release(Lock& lock);
  // Waits for one event and handles it. Returns whether there was one.
  bool Poll(Lock& lock, Clock::duration patience);

  Shared& shared_;
  std::atomic<unsigned> turn_{0};

  std::mutex mutex_;
  Transport transport_;
  Dispatcher dispatcher_;
  absl::flat_hash_map<Call*, CallPtr> calls_;
  std::vector<CallPtr> put_off_;  // To wake, deliver or start over.
  Clock::time_point next_timer_;  // No call has an earlier one.
  Clock::time_point next_tick_;

  bool polling_ = false;
  int async_calls_ = 0;
  Clock::time_point poll_until_;
  bool stopping_ = false;
  std::condition_variable wanted_;  // Wakes `thread_`.
  std::thread thread_;
};

}  // namespace rowcall

#endif  // ROWCALL_CLIENT_ROUTER_LANE_H_
