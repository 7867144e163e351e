#include "core/base/status.h"

#include <cerrno>

namespace rowcall {

absl::Status ErrorFactory::Make(fmt::string_view format,
                                fmt::format_args args) const {
  return {code, fmt::vformat(format, args)};
}

absl::Status Annotate(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  absl::Status annotated(status.code(),
                         fmt::format("{}: {}", context, Message(status)));
  status.ForEachPayload([&](absl::string_view key, const absl::Cord& value) {
    annotated.SetPayload(key, value);
  });
  return annotated;
}

absl::Status ErrnoError(std::string_view context) {
  const int error = errno;
  return absl::ErrnoToStatus(error, std::string(context));
}

}  // namespace rowcall
