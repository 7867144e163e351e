// Reasons tell programs apart errors that share a code. The names are public:
// they cross the network, and users compare them.

#ifndef ROWCALL_CORE_BASE_REASON_H_
#define ROWCALL_CORE_BASE_REASON_H_

#include <chrono>
#include <string_view>
#include <utility>

#include "core/base/status.h"

namespace rowcall {

// RESOURCE_EXHAUSTED has two: the same request may succeed later, or it cannot.
inline constexpr std::string_view kOverloaded = "OVERLOADED";
inline constexpr std::string_view kLimitExceeded = "LIMIT_EXCEEDED";

// Routers of release 0.1 know overload only by this text in the message.
inline constexpr std::string_view kOverloadedText = "overloaded: ";

// Gives a RESOURCE_EXHAUSTED error the reason kOverloaded.
absl::Status AsOverload(absl::Status error);
bool IsOverload(const absl::Status& status);

template <typename... Args>
absl::Status Overloaded(fmt::format_string<Args...> format, Args&&... args) {
  return AsOverload(
      ResourceExhausted("{}{}", kOverloadedText,
                        fmt::format(format, std::forward<Args>(args)...)));
}

// The rule by which every queue sheds work. Behind a long queue, work would
// expire just as its turn came, so it is refused as overload if it would wait
// for over a quarter of its timeout.
absl::Status CheckQueueWait(std::chrono::nanoseconds wait,
                            std::chrono::nanoseconds timeout);

// Empty if the code says it all.
std::string_view ReasonOf(const absl::Status& status);

}  // namespace rowcall

#endif  // ROWCALL_CORE_BASE_REASON_H_
