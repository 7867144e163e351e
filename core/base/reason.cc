#include "core/base/reason.h"

#include "absl/strings/cord.h"

namespace rowcall {
namespace {

// The key of the status's payload, which docs/guides/cpp.md gives to users.
constexpr const char* kReasonKey = "rowcall/reason";

}  // namespace

absl::Status AsOverload(absl::Status error) {
  error.SetPayload(kReasonKey, absl::Cord(absl::string_view(
                                   kOverloaded.data(), kOverloaded.size())));
  return error;
}

bool IsOverload(const absl::Status& status) {
  return absl::IsResourceExhausted(status) &&
         status.GetPayload(kReasonKey).has_value();
}

absl::Status CheckQueueWait(std::chrono::nanoseconds wait,
                            std::chrono::nanoseconds timeout) {
  if (wait.count() <= 0 || wait <= timeout / 4) return absl::OkStatus();
  return Overloaded("lookups wait for over a quarter of this one's timeout");
}

std::string_view ReasonOf(const absl::Status& status) {
  if (!absl::IsResourceExhausted(status)) return {};
  return IsOverload(status) ? kOverloaded : kLimitExceeded;
}

}  // namespace rowcall
