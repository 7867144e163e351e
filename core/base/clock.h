#ifndef ROWCALL_CORE_BASE_CLOCK_H_
#define ROWCALL_CORE_BASE_CLOCK_H_

#include <chrono>

namespace rowcall {

// Deadlines and latencies are measured on a clock that never jumps.
using Clock = std::chrono::steady_clock;

// Longer timeouts are cut to this, which keeps time arithmetic from
// overflowing.
inline constexpr std::chrono::hours kLongestTimeout{24 * 365};

}  // namespace rowcall

#endif  // ROWCALL_CORE_BASE_CLOCK_H_
