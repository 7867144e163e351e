#ifndef ROWCALL_CORE_BASE_WORKER_POOL_H_
#define ROWCALL_CORE_BASE_WORKER_POOL_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace rowcall {

// Runs tasks in order of arrival. Its users bound how many they post.
// Thread-safe.
class WorkerPool {
 public:
  explicit WorkerPool(int threads);
  ~WorkerPool();  // Runs what has been posted first.

  void Post(std::function<void()> task);

 private:
  void Work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_BASE_WORKER_POOL_H_
