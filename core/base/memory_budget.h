// Requests reserve memory before they allocate it. A Reservation is one
// request's, an Account one kind of request's, and the Budget the process's.

#ifndef ROWCALL_CORE_BASE_MEMORY_BUDGET_H_
#define ROWCALL_CORE_BASE_MEMORY_BUDGET_H_

#include <atomic>
#include <cstdint>
#include <limits>

#include "absl/status/status.h"
#include "core/base/mutex.h"

namespace rowcall {

inline constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max() / 32;

// The memory that tables leave for requests, which is what keeps a server from
// being killed. The larger a request, the more it must leave free, so large
// requests cannot shut small ones out. Thread-safe.
class MemoryBudget {
 public:
  // For tables and requests together.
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

// Keeps one kind of request from taking the whole budget. Together they hold at
// most `bound`, except that one alone may hold more, and that those of up to
// `small` bytes are not counted. Thread-safe.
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

// The bytes that one request holds or is about to. It starts empty, and gives
// them back when it is destroyed. For one thread at a time.
class Reservation {
 public:
  // `account` must outlive the reservation.
  explicit Reservation(MemoryAccount& account) : account_(&account) {}
  Reservation(Reservation&& other) noexcept;
  ~Reservation() { Force(0); }

  int64_t bytes() const { return bytes_; }

  // Shrinking always succeeds. Growing fails with RESOURCE_EXHAUSTED, as
  // overload unless there would be no room even in an idle process.
  absl::Status Resize(int64_t bytes);
  absl::Status Add(int64_t bytes) { return Resize(bytes_ + bytes); }

  // For memory that is in use already, so that refusing would save nothing.
  void Force(int64_t bytes);

 private:
  absl::Status TakeFromBudget(int64_t bytes);
  void Count(int64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(account_->mutex_);

  MemoryAccount* account_;
  int64_t bytes_ = 0;
  int64_t counted_ = 0;  // Its part of the account's.
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_BASE_MEMORY_BUDGET_H_
