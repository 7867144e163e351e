#include "core/base/reason.h"

#include "absl/strings/cord.h"

namespace rowcall {
namespace {

// The key of the status's payload, which docs/cpp.md gives to users.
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

std::string_view ReasonOf(const absl::Status& status) {
  if (!absl::IsResourceExhausted(status)) return {};
  return IsOverload(status) ? kOverloaded : kLimitExceeded;
}

}  // namespace rowcall
