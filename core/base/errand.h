#ifndef ROWCALL_CORE_BASE_ERRAND_H_
#define ROWCALL_CORE_BASE_ERRAND_H_

#include <atomic>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "core/base/clock.h"
#include "core/base/mutex.h"

namespace rowcall {

// Work that other threads do for a call, in steps, while the call holds no
// thread: reading the disk, or scanning a table. The call and those threads
// share it, so the call can end at any moment, even during a step. Thread-safe.
class Errand {
 public:
  struct Terms {
    // Keeps the tables, and keeps deltas from changing their rows. It is let go
    // with the last step.
    std::shared_ptr<const void> version;
    Clock::time_point deadline = Clock::time_point::max();
    // Called once, on any thread, when done() turns true. It must be quick.
    std::function<void()> wake;
  };

  // The call's pointer to an errand, which cancels it when it goes.
  template <typename T>
  static std::shared_ptr<T> Own(const std::shared_ptr<T>& errand) {
    return {errand.get(), [errand](T*) { errand->Cancel(); }};
  }

  virtual ~Errand() = default;

  // Call once, before any step.
  void Agree(Terms terms);
  Clock::time_point deadline() const { return deadline_; }

  bool done() const { return done_; }
  absl::Status status() const;
  // Afterwards no step starts, and `wake` is not called.
  void Cancel();

 protected:
  // Returns whether a step may start. `what` completes "the deadline passed".
  bool StartStep(Clock::time_point now, std::string_view what)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // An error ends the errand, as does the end of all steps once `all_started`.
  void EndStep(absl::Status status, bool all_started)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Frees what only the steps need, once none is left.
  virtual void Tidy() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {}

  mutable Mutex mutex_;

 private:
  void End(absl::Status status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Clock::time_point deadline_;
  std::atomic<bool> done_ = false;
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  Terms terms_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_BASE_ERRAND_H_
