#ifndef ROWCALL_SERVER_VERSIONS_DOORBELL_H_
#define ROWCALL_SERVER_VERSIONS_DOORBELL_H_

#include <condition_variable>
#include <stop_token>

#include "core/base/clock.h"
#include "core/base/mutex.h"

namespace rowcall {

// Lets any thread wake one thread that sleeps between rounds of work. A ring
// that comes while that thread is working is not lost: it ends the next Wait()
// at once.
class Doorbell {
 public:
  void Ring() {
    const MutexLock lock(mutex_);
    rung_ = true;
    changed_.notify_one();
  }

  // Returns at a ring, at `deadline` or when a stop is requested.
  void Wait(const std::stop_token& stop,
            Clock::time_point deadline = Clock::time_point::max()) {
    const MutexLock lock(mutex_);
    changed_.wait_until(
        mutex_, stop, deadline,
        [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return rung_; });
    rung_ = false;
  }

 private:
  Mutex mutex_;
  std::condition_variable_any changed_;
  bool rung_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_VERSIONS_DOORBELL_H_
