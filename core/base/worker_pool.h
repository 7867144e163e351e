#ifndef ROWCALL_CORE_BASE_WORKER_POOL_H_
#define ROWCALL_CORE_BASE_WORKER_POOL_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "core/base/mutex.h"

namespace rowcall {

// Takes long work off the threads that handle the network, and runs it in order
// of arrival. Its users bound how many they post.
// Thread-safe.
class WorkerPool {
 public:
  explicit WorkerPool(int threads);
  ~WorkerPool();  // Runs what has been posted first.

  void Post(std::function<void()> task);

 private:
  void Work();

  Mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_BASE_WORKER_POOL_H_
