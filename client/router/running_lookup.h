// What a router keeps while a lookup runs. A lookup has a call for each shard
// that it needs, and a call has an attempt for each replica that it was sent
// to.

#ifndef ROWCALL_CLIENT_ROUTER_RUNNING_LOOKUP_H_
#define ROWCALL_CLIENT_ROUTER_RUNNING_LOOKUP_H_

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "core/base/assert.h"
#include "core/base/clock.h"
#include "core/base/memory_budget.h"
#include "core/lookup/plan.h"
#include "core/table/snapshot.h"
#include "rowcall/lookup.h"

namespace rowcall {

class Link;
class RunningLookup;

// One send of a call to one server.
struct Attempt {
  Link* link;   // Once the attempt has ended, it may be gone: only compare it.
  uint64_t id;  // On that link; 0 once the attempt has ended.
  Clock::time_point started;
  size_t request_bytes;
  uint8_t window;  // Of the link's.
  bool sent = false;
  Answer answer;           // As much as has come.
  Clock::duration took{};  // Once all of it has.

  bool running() const { return id != 0; }
};

// A call that another server must answer. It is open while an attempt runs.
struct RemoteCall {
  RunningLookup* lookup;
  ShardCall* work;
  absl::InlinedVector<Attempt, 1> attempts;  // At most one for each link.
  Clock::time_point hedge_at = Clock::time_point::max();
  Clock::duration allowance{};  // How long an answer may take before that.

  // Null if the call was never sent there.
  Attempt* AttemptOn(const Link* link) {
    const auto found = std::ranges::find(attempts, link, &Attempt::link);
    return found == attempts.end() ? nullptr : &*found;
  }
};

// One lookup in a lane, from its admission until its caller has the reply.
//
// The lane's lock guards the state, `open_calls` and `error` throughout. It
// guards the rest too, except where a state below gives it to one thread.
class RunningLookup {
 public:
  enum class State {
    // One thread is making the plan, and has it to itself.
    kPlanning,
    // One thread is answering `local_call`. Remote calls may be open.
    kAnswering,
    // The same, but the plan has been given up, and kPostponed comes next.
    kAnsweringInVain,
    // `local_call` waits for the disk or a scan. Remote calls may be open.
    kBlocked,
    // For the open calls.
    kWaiting,
    // Until `resume_at`, when it is planned again on a fresh view.
    kPostponed,
    // One thread merges and delivers the reply, and has the lookup to itself.
    kFinished,
  };

  State state() const { return state_; }

  void Enter(State next) {
    ROWCALL_ASSERT(MayEnter(next));
    state_ = next;
  }

  const Request* request = nullptr;
  std::optional<Request> owned_request;  // An asynchronous lookup's.
  Client::Callback done;                 // Null for a blocking lookup.
  Clock::time_point started;
  Clock::time_point deadline;
  size_t place = 0;  // In its lane's list.

  // The caller's reservation, with what it held before, or else its own.
  Reservation* memory = nullptr;
  int64_t callers_bytes = 0;
  std::optional<Reservation> own_memory;

  // These are made anew each time that it is planned.
  std::shared_ptr<const ModelInfo> model;
  Layout layout;
  std::optional<Plan> plan;
  absl::InlinedVector<RemoteCall, 1> remote_calls;
  ShardCall* local_call = nullptr;
  std::shared_ptr<const Snapshot> snapshot;  // That answers it.

  int open_calls = 0;
  bool local_failed = false;  // So that it is planned for another replica.
  int postponements = 0;
  Clock::time_point resume_at;
  absl::Status error;  // Ends the lookup whatever its calls say.

  bool asleep = false;  // Whether its caller sleeps on `woken`.
  std::condition_variable woken;
  std::optional<std::stop_callback<std::function<void()>>> on_stop;

 private:
  bool MayEnter(State next) const {
    using enum State;
    // Only these states can have open calls.
    if (open_calls > 0 && next != kAnswering && next != kBlocked &&
        next != kWaiting) {
      return false;
    }
    switch (state_) {
      case kPlanning:
        return next == kWaiting;
      case kAnswering:
        return next == kWaiting || next == kAnsweringInVain || next == kBlocked;
      case kBlocked:
        return next == kAnswering || next == kWaiting || next == kPostponed;
      case kAnsweringInVain:
        return next == kPostponed;
      case kWaiting:
        return next == kAnswering || next == kPostponed || next == kFinished;
      case kPostponed:
        return next == (error.ok() ? kPlanning : kFinished);
      case kFinished:
        break;
    }
    return false;
  }

  State state_ = State::kPlanning;
};

}  // namespace rowcall

#endif  // ROWCALL_CLIENT_ROUTER_RUNNING_LOOKUP_H_
