// Requests reserve memory before they allocate it, so that a server under load
// refuses work rather than being killed. A process has one MemoryBudget, each
// kind of request has a MemoryAccount on that budget, and each request has a
// Reservation on its account.

#ifndef ROWCALL_CORE_BASE_MEMORY_BUDGET_H_
#define ROWCALL_CORE_BASE_MEMORY_BUDGET_H_

#include <atomic>
#include <cstdint>
#include <limits>

#include "absl/status/status.h"
#include "core/base/mutex.h"

namespace rowcall {

inline constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max() / 32;

// The memory that is left for requests once the tables are loaded. Whoever
// loads tables reports their size here. The larger a request, the more it must
// leave free, so large requests cannot shut small ones out. Thread-safe.
class MemoryBudget {
 public:
  // `bytes` is for tables and requests together.
  explicit MemoryBudget(int64_t bytes = kUnbounded);

  void SetTableBytes(int64_t bytes);
  // Changes nothing, and returns false, if the requests in flight are using the
  // memory that the tables would need.
  bool TrySetTableBytes(int64_t bytes);

  int64_t capacity() const { return capacity_.load(); }
  int64_t used() const { return used_.load(); }

 private:
  friend class Reservation;

  int64_t CapacityBeside(int64_t table_bytes) const;

  const int64_t bytes_;
  std::atomic<int64_t> capacity_;
  std::atomic<int64_t> used_ = 0;
};

// Keeps one kind of request from taking the whole budget. The reservations on
// an account total at most `bound` bytes, with two exceptions: a lone
// reservation may be larger, and those of up to `small` bytes are not counted.
// Thread-safe.
class MemoryAccount {
 public:
  explicit MemoryAccount(MemoryBudget& budget, int64_t bound = kUnbounded,
                         int64_t small = kUnbounded)
      : budget_(budget), bound_(bound), small_(small) {}

 private:
  friend class Reservation;

  MemoryBudget& budget_;
  const int64_t bound_;
  const int64_t small_;
  Mutex mutex_;
  int64_t counted_ ABSL_GUARDED_BY(mutex_) = 0;
};

// The bytes that one request has allocated or is about to allocate. A
// reservation starts empty: call Resize() or Add() before allocating.
// Destroying it releases the bytes. Not thread-safe.
class Reservation {
 public:
  // `account` must outlive the reservation.
  explicit Reservation(MemoryAccount& account) : account_(&account) {}
  Reservation(Reservation&& other) noexcept;
  ~Reservation() { Force(0); }

  int64_t bytes() const { return bytes_; }

  // Shrinking always succeeds. Growing may fail with RESOURCE_EXHAUSTED. That
  // error is an overload (see reason.h), unless the bytes would not fit even in
  // an idle process.
  absl::Status Resize(int64_t bytes);
  absl::Status Add(int64_t bytes) { return Resize(bytes_ + bytes); }

  // Resizes regardless of the limits. Use it for memory that is already
  // allocated, where refusing would save nothing.
  void Force(int64_t bytes);

 private:
  absl::Status TakeFromBudget(int64_t bytes);
  void Count(int64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(account_->mutex_);

  MemoryAccount* account_;
  int64_t bytes_ = 0;
  int64_t counted_ = 0;  // What it adds to the account's count.
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_BASE_MEMORY_BUDGET_H_
