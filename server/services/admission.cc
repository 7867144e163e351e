#include "server/services/admission.h"

#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall {

absl::StatusOr<Admission::Ticket> Admission::TakeCall() {
  Ticket ticket(&calls_, {1});
  if (++calls_ <= max_calls_) return ticket;
  return ResourceExhausted(
      "overloaded: {} calls are in flight already (--max-calls-in-flight)",
      max_calls_);
}

absl::StatusOr<Admission::Ticket> Admission::TakeBytes(int64_t bytes) {
  if (bytes <= max_bytes_ / max_calls_) return Ticket();
  Ticket ticket(&bytes_, {bytes});
  const int64_t others = bytes_.fetch_add(bytes);
  if (others == 0 || others + bytes <= max_bytes_) return ticket;
  return ResourceExhausted(
      "overloaded: {} are in flight already, and {} more would pass "
      "--max-bytes-in-flight",
      FormatBytes(others), FormatBytes(bytes));
}

}  // namespace rowcall
