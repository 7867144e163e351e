// Errors with formatted messages, and macros that pass them up.

#ifndef ROWCALL_CORE_BASE_STATUS_H_
#define ROWCALL_CORE_BASE_STATUS_H_

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "fmt/core.h"

namespace rowcall {

// Makes a status of one code: `InvalidArgument("id {} is negative", id)`.
struct ErrorFactory {
  absl::StatusCode code;

  template <typename... Args>
  absl::Status operator()(fmt::format_string<Args...> format,
                          Args&&... args) const {
    return Make(format, fmt::make_format_args(args...));
  }

  // Out of line and cold, so that the compiler spends little on error paths.
  [[gnu::cold]] absl::Status Make(fmt::string_view format,
                                  fmt::format_args args) const;
};

// NOLINTBEGIN(readability-identifier-naming): these are called as functions.
inline constexpr ErrorFactory Aborted{absl::StatusCode::kAborted};
inline constexpr ErrorFactory AlreadyExists{absl::StatusCode::kAlreadyExists};
inline constexpr ErrorFactory Cancelled{absl::StatusCode::kCancelled};
inline constexpr ErrorFactory DataLoss{absl::StatusCode::kDataLoss};
inline constexpr ErrorFactory DeadlineExceeded{
    absl::StatusCode::kDeadlineExceeded};
inline constexpr ErrorFactory FailedPrecondition{
    absl::StatusCode::kFailedPrecondition};
inline constexpr ErrorFactory Internal{absl::StatusCode::kInternal};
inline constexpr ErrorFactory InvalidArgument{
    absl::StatusCode::kInvalidArgument};
inline constexpr ErrorFactory NotFound{absl::StatusCode::kNotFound};
inline constexpr ErrorFactory OutOfRange{absl::StatusCode::kOutOfRange};
inline constexpr ErrorFactory ResourceExhausted{
    absl::StatusCode::kResourceExhausted};
inline constexpr ErrorFactory Unauthenticated{
    absl::StatusCode::kUnauthenticated};
inline constexpr ErrorFactory Unavailable{absl::StatusCode::kUnavailable};
// NOLINTEND(readability-identifier-naming)

// The message as a standard view; older Abseils have a view type of their own.
inline std::string_view Message(const absl::Status& status) {
  return {status.message().data(), status.message().size()};
}

// Puts "`context`: " before an error's message. OK stays OK.
absl::Status Annotate(const absl::Status& status, std::string_view context);

// Annotate() for a result.
template <typename T>
absl::StatusOr<T> Annotated(absl::StatusOr<T> result,
                            std::string_view context) {
  if (!result.ok()) return Annotate(result.status(), context);
  return result;
}

// "`context`: " and the text of `errno`, with the code that fits it.
[[gnu::cold]] absl::Status ErrnoError(std::string_view context);

}  // namespace rowcall

#define RETURN_IF_ERROR(expression)                                      \
  do {                                                                   \
    if (absl::Status error_ = (expression); !error_.ok()) [[unlikely]] { \
      return error_;                                                     \
    }                                                                    \
  } while (false)

#define ROWCALL_PASTE_TOKENS(a, b) a##b
#define ROWCALL_PASTE(a, b) ROWCALL_PASTE_TOKENS(a, b)
#define ASSIGN_OR_RETURN(target, expression) \
  ROWCALL_ASSIGN_OR_RETURN(ROWCALL_PASTE(or_, __LINE__), target, expression)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ROWCALL_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                                \
  if (!result.ok()) [[unlikely]]                             \
    return std::move(result).status();                       \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#endif  // ROWCALL_CORE_BASE_STATUS_H_
