// std::mutex, annotated so that Clang checks every ABSL_GUARDED_BY. Abseil's
// own mutex will not do: ThreadSanitizer cannot see into Debian's build of it.

#ifndef ROWCALL_CORE_BASE_MUTEX_H_
#define ROWCALL_CORE_BASE_MUTEX_H_

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "absl/base/thread_annotations.h"

namespace rowcall {

class ABSL_LOCKABLE Mutex {
 public:
  // Named as the standard's, for std::condition_variable_any.
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

  // Sleeps without the lock until `woken` is notified, or for no reason.
  void Wait(std::condition_variable& woken)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(this) {
    std::unique_lock held(mutex_, std::adopt_lock);
    woken.wait(held);
    held.release();
  }
  void WaitFor(std::condition_variable& woken, std::chrono::nanoseconds longest)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(this) {
    std::unique_lock held(mutex_, std::adopt_lock);
    woken.wait_for(held, longest);
    held.release();
  }

 private:
  std::mutex mutex_;
};

class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex)
      : lock_(mutex) {}
  ~MutexLock() ABSL_UNLOCK_FUNCTION() {}

 private:
  std::scoped_lock<Mutex> lock_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_BASE_MUTEX_H_
