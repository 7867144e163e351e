#ifndef ROWCALL_CORE_BASE_CLOCK_H_
#define ROWCALL_CORE_BASE_CLOCK_H_

#include <algorithm>
#include <chrono>

#include "absl/time/time.h"

namespace rowcall {

// Deadlines and latencies are measured on a clock that never jumps.
struct Clock : std::chrono::steady_clock {
  static time_point now() {
    return simulated != nullptr ? *simulated : steady_clock::now();
  }

  // A simulation with one thread points this at its own time.
  static inline const time_point* simulated = nullptr;
};

// The time `timeout` after `start`. Beyond a year it is cut, so that deadlines
// can be added and subtracted without overflow.
inline Clock::time_point After(absl::Duration timeout,
                               Clock::time_point start = Clock::now()) {
  return start + std::chrono::nanoseconds(absl::ToInt64Nanoseconds(std::clamp(
                     timeout, absl::ZeroDuration(), absl::Hours(24 * 365))));
}

}  // namespace rowcall

#endif  // ROWCALL_CORE_BASE_CLOCK_H_
