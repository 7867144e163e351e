#ifndef ROWCALL_SERVER_VERSIONS_DOORBELL_H_
#define ROWCALL_SERVER_VERSIONS_DOORBELL_H_

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <stop_token>

namespace rowcall {

// Wakes one waiting thread. A ring while it is busy ends its next wait.
class Doorbell {
 public:
  void Ring() {
    const std::scoped_lock lock(mutex_);
    rung_ = true;
    changed_.notify_one();
  }

  // Returns at a ring, at `deadline` or when a stop is requested.
  void Wait(const std::stop_token& stop,
            std::chrono::steady_clock::time_point deadline =
                std::chrono::steady_clock::time_point::max()) {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, stop, deadline, [this] { return rung_; });
    rung_ = false;
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool rung_ = false;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_VERSIONS_DOORBELL_H_
