#include "server/admission.h"

#include <algorithm>

#include "core/base/reason.h"

namespace rowcall {

// The bound on calls covers the bytes of small ones.
Admission::Admission(MemoryBudget& budget, int64_t max_calls, int64_t max_bytes)
    : max_calls_(max_calls),
      memory_(budget, max_bytes,
              std::max(max_bytes / max_calls, int64_t{64} << 10)) {}

absl::StatusOr<Admission::Slot> Admission::TakeSlot() {
  Slot slot(&calls_);
  if (++calls_ <= max_calls_) return slot;
  return Overloaded("{} calls are in flight already (--max-calls-in-flight)",
                    max_calls_);
}

}  // namespace rowcall
