#ifndef ROWCALL_CLIENT_ROUTER_LANE_H_
#define ROWCALL_CLIENT_ROUTER_LANE_H_

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <vector>

#include "client/router/dispatcher.h"
#include "client/router/membership.h"
#include "client/router/planner.h"
#include "client/router/running_lookup.h"
#include "core/base/mutex.h"
#include "core/usage/id_sampler.h"
#include "net/transport/transport.h"

namespace rowcall {

// Takes lookups from admission to the merged reply, over one stream to each
// server. A router has several lanes, each with its own lock, so that callers
// on different cores do not wait for each other. Thread-safe.
//
// One thread at a time polls the streams. A blocking caller does so itself if
// no other thread is, which saves it the two thread switches that would
// otherwise be a third of a small lookup. The thread in Run() polls for
// asynchronous lookups, and now and then when the lane is idle.
class Lane {
 public:
  // What a router's lanes have in common.
  struct Shared {
    const Router::Options& options;
    const Catalog* local;  // The embedding server's own shard, or null.
    RouterObserver& observer;
    Membership& membership;
    MemoryAccount& memory;
    // Has a worker thread run a step of a large asynchronous lookup.
    std::function<void(std::function<void()>)> offload;
    SpareCores* cores = nullptr;  // For reading `local`.
    BlockReader* disk = nullptr;  // Likewise.
    ScanPool* scans = nullptr;    // Likewise.
    IdSampler* sampler = nullptr;
    bool sends_samples = false;  // Whether it empties `sampler` too.

    std::atomic<int64_t> lookups{0};
    // The local calls that the workers are answering, and their cost.
    std::atomic<int64_t> long_calls{0};
    std::atomic<int64_t> long_cost{0};
  };

  // Only one lane of a router `reports`: it tells the Membership what it hears,
  // and sends the samples.
  Lane(Shared& shared, std::unique_ptr<Transport> transport, bool reports);

  // The lane of that router whose callback this thread is inside, or null.
  static Lane* CallingBack(const Shared& shared);

  // Polls whenever no caller does, until Stop().
  void Run() ABSL_LOCKS_EXCLUDED(mutex_);
  // One step of that, for a simulation, which has no thread to give to Run().
  void PollOnce() ABSL_LOCKS_EXCLUDED(mutex_);

  // Cancels the lookups that are running, and refuses new ones.
  void Stop() ABSL_LOCKS_EXCLUDED(mutex_);

  absl::StatusOr<Reply> Lookup(const Request& request);
  // `memory` is as for ClusterRouter::LookupWithin(), or null.
  void LookupAsync(Request request, Client::Callback done, Reservation* memory);

 private:
  using LookupPtr = std::shared_ptr<RunningLookup>;
  using enum RunningLookup::State;

  // The steps of a lookup, in order.
  absl::Status Admit(const LookupPtr& lookup) ABSL_LOCKS_EXCLUDED(mutex_);
  void Launch(const LookupPtr& lookup) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status MakeCalls(RunningLookup& lookup, const ClusterView& view);
  void Send(const LookupPtr& lookup, const ClusterView& view,
            const absl::Status& planned) ABSL_LOCKS_EXCLUDED(mutex_);
  void AnswerLocally(const LookupPtr& lookup, Clock::time_point started)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Returns whether this thread is to go on answering.
  bool Await(const LookupPtr& lookup, Clock::time_point started)
      ABSL_LOCKS_EXCLUDED(mutex_);
  void Resume(const LookupPtr& lookup, Clock::time_point started)
      ABSL_LOCKS_EXCLUDED(mutex_);
  void EndLocally(RunningLookup& lookup) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Settle(RunningLookup& lookup) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Deliver(const LookupPtr& lookup) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::StatusOr<Reply> Conclude(RunningLookup& lookup)
      ABSL_LOCKS_EXCLUDED(mutex_);

  void CountLongCall(const RunningLookup& lookup, int change);
  void Abort(RunningLookup& lookup, absl::Status error)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunTimers(Clock::time_point now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Unlocks, and does what was put off until then.
  void Release() ABSL_UNLOCK_FUNCTION(mutex_);
  // Waits for one event, without the lock, and handles it. Returns whether
  // there was one.
  bool Poll(Clock::duration patience) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Stops polling, and wakes a thread that needs it done.
  void HandOver() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Shared& shared_;
  Planner planner_;
  const std::unique_ptr<Transport> transport_;

  Mutex mutex_;
  Dispatcher dispatcher_ ABSL_GUARDED_BY(mutex_);
  std::vector<LookupPtr> lookups_ ABSL_GUARDED_BY(mutex_);  // Not finished.
  int async_lookups_ ABSL_GUARDED_BY(mutex_) = 0;           // Of those.
  // To wake, deliver or plan again.
  std::vector<LookupPtr> put_off_ ABSL_GUARDED_BY(mutex_);
  // No lookup has an earlier one.
  Clock::time_point next_timer_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point next_tick_ ABSL_GUARDED_BY(mutex_);

  bool polling_ ABSL_GUARDED_BY(mutex_) = false;
  Clock::time_point poll_until_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::condition_variable wanted_;  // Wakes Run().
};

}  // namespace rowcall

#endif  // ROWCALL_CLIENT_ROUTER_LANE_H_
