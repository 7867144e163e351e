#ifndef ROWCALL_SERVER_ADMISSION_H_
#define ROWCALL_SERVER_ADMISSION_H_

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "core/base/memory_budget.h"

namespace rowcall {

// Bounds the calls that one service has taken on and the bytes that they hold.
// Thread-safe.
class Admission {
 public:
  struct GiveBack {
    void operator()(std::atomic<int64_t>* calls) const { --*calls; }
  };
  // One call's place, held until it is destroyed.
  using Slot = std::unique_ptr<std::atomic<int64_t>, GiveBack>;

  Admission(MemoryBudget& budget, int64_t max_calls, int64_t max_bytes);

  absl::StatusOr<Slot> TakeSlot();  // Fails as overload.
  MemoryAccount& memory() { return memory_; }

 private:
  const int64_t max_calls_;
  std::atomic<int64_t> calls_{0};
  MemoryAccount memory_;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_ADMISSION_H_
