#ifndef ROWCALL_TESTS_UNIT_STATUS_MATCHERS_H_
#define ROWCALL_TESTS_UNIT_STATUS_MATCHERS_H_

#include <stdexcept>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gmock/gmock.h"

namespace rowcall {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER(IsOk, "is OK") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).ok();
}

// An error with that code whose message contains that text.
MATCHER_P2(Fails, code, text, "") {
  const absl::Status status = StatusOf(arg);
  *result_listener << status;
  return status.code() == code &&
         std::string(status.message()).find(text) != std::string::npos;
}

// The value; an error ends the test with its message.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

}  // namespace rowcall

#endif  // ROWCALL_TESTS_UNIT_STATUS_MATCHERS_H_
