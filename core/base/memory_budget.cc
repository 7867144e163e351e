#include "core/base/memory_budget.h"

#include <algorithm>
#include <utility>

#include "core/base/advice.h"
#include "core/base/assert.h"
#include "core/base/reason.h"
#include "core/base/text.h"

namespace rowcall {
namespace {

// Even where the tables are allowed to fill the memory, lookups need some.
constexpr int64_t kLeastCapacity = int64_t{32} << 20;

// This much is always granted, so that a few rows can be looked up whatever
// else goes on. The limits on lookups and connections bound the total.
constexpr int64_t kNegligible = int64_t{8} << 10;

// What a request must leave free, for those that are much smaller.
int64_t Headroom(int64_t bytes, int64_t capacity) {
  return std::min(16 * std::min(bytes, capacity), capacity / 8);
}

}  // namespace

MemoryBudget::MemoryBudget(int64_t bytes)
    : bytes_(bytes), capacity_(CapacityBeside(0)) {}

int64_t MemoryBudget::CapacityBeside(int64_t table_bytes) const {
  // The kernel's page tables take 8 bytes for each page of 4 KiB.
  return std::max(bytes_ - table_bytes - table_bytes / 512, kLeastCapacity);
}

void MemoryBudget::SetTableBytes(int64_t bytes) {
  capacity_ = CapacityBeside(bytes);
}

bool MemoryBudget::TrySetTableBytes(int64_t bytes) {
  const int64_t capacity = CapacityBeside(bytes);
  if (used_ > capacity - Headroom(capacity, capacity)) return false;
  capacity_ = capacity;
  return true;
}

Reservation::Reservation(Reservation&& other) noexcept
    : account_(other.account_),
      bytes_(std::exchange(other.bytes_, 0)),
      counted_(std::exchange(other.counted_, 0)) {}

absl::Status Reservation::Resize(int64_t bytes) {
  if (bytes <= bytes_) {
    Force(bytes);
    return absl::OkStatus();
  }
  const int64_t capacity = account_->budget_.capacity();
  if (const int64_t most = capacity - Headroom(bytes, capacity); bytes > most) {
    return ResourceExhausted(
        "the request needs {} of memory, above the limit of {} that the tables "
        "leave for one; split it, or give the server more memory",
        FormatBytes(bytes), FormatBytes(most));
  }
  if (bytes <= account_->small_) return TakeFromBudget(bytes);

  const MutexLock lock(account_->mutex_);
  // One that is refused stops counting at once. Or several that grow together
  // could all be refused for each other's sake.
  Count(0);
  const int64_t others = account_->counted_;
  if (others > 0 && others + bytes > account_->bound_) {
    return Overloaded(
        "{} are in flight already, and {} more would pass the limit of {} "
        "({})",
        FormatBytes(others), FormatBytes(bytes), FormatBytes(account_->bound_),
        Advise(&Wording::max_bytes_in_flight));
  }
  RETURN_IF_ERROR(TakeFromBudget(bytes));
  Count(bytes);
  return absl::OkStatus();
}

absl::Status Reservation::TakeFromBudget(int64_t bytes) {
  MemoryBudget& budget = account_->budget_;
  const int64_t capacity = budget.capacity();
  int64_t used = budget.used();
  do {
    if (bytes > kNegligible &&
        used - bytes_ + bytes > capacity - Headroom(bytes, capacity)) {
      return Overloaded(
          "other requests hold {} of the limit of {} that the tables leave for "
          "them, and this one needs {}",
          FormatBytes(used - bytes_), FormatBytes(capacity),
          FormatBytes(bytes));
    }
  } while (!budget.used_.compare_exchange_weak(used, used - bytes_ + bytes));
  bytes_ = bytes;
  return absl::OkStatus();
}

void Reservation::Force(int64_t bytes) {
  ROWCALL_ASSERT(bytes >= 0);
  if (bytes == bytes_) return;
  account_->budget_.used_ += bytes - std::exchange(bytes_, bytes);
  const bool counts = bytes > account_->small_;
  if (!counts && counted_ == 0) return;
  const MutexLock lock(account_->mutex_);
  Count(counts ? bytes : 0);
}

void Reservation::Count(int64_t bytes) {
  account_->counted_ += bytes - std::exchange(counted_, bytes);
  ROWCALL_ASSERT(account_->counted_ >= 0);
}

}  // namespace rowcall
