#ifndef ROWCALL_CORE_LOOKUP_PACE_H_
#define ROWCALL_CORE_LOOKUP_PACE_H_

#include <algorithm>
#include <cstddef>
#include <optional>
#include <stop_token>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "core/base/clock.h"
#include "core/base/status.h"
#include "core/execute/cost.h"

namespace rowcall {

// Lets a long merge give up when its caller has. It counts the work, and looks
// at the clock once a turn, so a short merge never does.
class Pace {
 public:
  // Borrows `stop`.
  Pace(const std::stop_token& stop, Clock::time_point deadline)
      : stop_(stop), deadline_(deadline) {}

  // Call before work of that cost, as CostOf() counts, and stop at an error.
  absl::Status Spend(size_t cost) {
    if (spent_ >= kTurnCost) [[unlikely]]
      return StartTurn(cost);
    spent_ += cost;
    return absl::OkStatus();
  }

 private:
  absl::Status StartTurn(size_t cost) {
    spent_ = cost;
    if (stop_.stop_requested()) return Cancelled("the lookup was cancelled");
    // A partial result is merged after the deadline, so merging gets a moment.
    if (!until_) until_ = std::max(deadline_, After(absl::Milliseconds(100)));
    return Clock::now() < *until_
               ? absl::OkStatus()
               : DeadlineExceeded("the deadline passed while merging");
  }

  const std::stop_token& stop_;
  Clock::time_point deadline_;
  std::optional<Clock::time_point> until_;
  size_t spent_ = 0;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_LOOKUP_PACE_H_
