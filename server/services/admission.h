#ifndef ROWCALL_SERVER_SERVICES_ADMISSION_H_
#define ROWCALL_SERVER_SERVICES_ADMISSION_H_

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"

namespace rowcall {

// Bounds the calls that one service has taken on and the bytes that they hold.
// Thread-safe.
class Admission {
 public:
  struct GiveBack {
    int64_t amount = 0;
    void operator()(std::atomic<int64_t>* used) const { *used -= amount; }
  };
  // A share of a bound, held until it is destroyed.
  using Ticket = std::unique_ptr<std::atomic<int64_t>, GiveBack>;

  Admission(int64_t max_calls, int64_t max_bytes)
      : max_calls_(max_calls), max_bytes_(max_bytes) {}

  // These fail with RESOURCE_EXHAUSTED.
  absl::StatusOr<Ticket> TakeCall();
  // Small amounts are always granted, since the bound on calls covers them: a
  // few huge calls cannot shut small ones out. So is any amount that is alone.
  absl::StatusOr<Ticket> TakeBytes(int64_t bytes);

 private:
  const int64_t max_calls_;
  const int64_t max_bytes_;
  std::atomic<int64_t> calls_{0};
  std::atomic<int64_t> bytes_{0};
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_SERVICES_ADMISSION_H_
