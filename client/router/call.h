#ifndef ROWCALL_CLIENT_ROUTER_CALL_H_
#define ROWCALL_CLIENT_ROUTER_CALL_H_

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "core/base/clock.h"
#include "core/base/memory_budget.h"
#include "core/lookup/plan.h"
#include "core/table/snapshot.h"
#include "rowcall/lookup.h"

namespace rowcall {

class Link;
struct Call;

// Getting one part of a plan answered, by any of its shard's replicas.
struct Leg {
  struct Try {
    Link* link;   // Only for comparison once `id` is 0.
    uint64_t id;  // Of the attempt on that link; 0 once it has ended.
  };

  Call* call = nullptr;
  ShardCall* part = nullptr;
  absl::InlinedVector<Try, 2> tries;
  Clock::time_point hedge_at = Clock::time_point::max();
  Clock::duration allowance{};  // How long an answer may take before that.
};

// One lookup in a lane, whose lock guards it unless it is `busy` or `finished`.
struct Call {
  const Request* request = nullptr;
  std::optional<Request> owned_request;  // An asynchronous call's.
  Client::Callback done;                 // Null for a blocking call.
  Clock::time_point started;
  Clock::time_point deadline;

  // The caller's reservation, with what it held before, or else the call's own.
  Reservation* memory = nullptr;
  int64_t callers_bytes = 0;
  std::optional<Reservation> own_memory;

  // These are made anew when the call starts over.
  std::shared_ptr<const ModelInfo> model;
  Layout layout;
  std::optional<Plan> plan;
  std::vector<Leg> legs;  // The plan's remote parts.
  ShardCall* local_part = nullptr;
  std::shared_ptr<const Snapshot> snapshot;  // That answers it.
  int open_legs = 0;

  // A thread is working on the plan without the lock, so the call cannot end.
  bool busy = true;
  int restarts = 0;
  std::optional<Clock::time_point> restart_at;
  absl::Status error;  // Ends the call whatever its parts say.
  bool finished = false;

  bool waiting = false;  // Whether its caller sleeps on `woken`.
  std::condition_variable woken;
  std::optional<std::stop_callback<std::function<void()>>> on_stop;
};

}  // namespace rowcall

#endif  // ROWCALL_CLIENT_ROUTER_CALL_H_
