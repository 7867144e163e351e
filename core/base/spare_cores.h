#ifndef ROWCALL_CORE_BASE_SPARE_CORES_H_
#define ROWCALL_CORE_BASE_SPARE_CORES_H_

#include <atomic>
#include <cstddef>

#include "absl/functional/function_ref.h"
#include "core/base/worker_pool.h"

namespace rowcall {

// Lends cores to a thread that has much to do, so that one large lookup is not
// held to the speed of one core. A core is spare unless another such thread has
// it. So when large lookups fill the cores, each thread does its own work with
// no thread switch. Thread-safe.
class SpareCores {
 public:
  explicit SpareCores(int cores) : cores_(cores), helpers_(cores - 1) {}

  // Calls `task` once with each number below `count`, on this thread and on any
  // spare cores, and returns when all of those calls have.
  void Share(size_t count, absl::FunctionRef<void(size_t)> task);

 private:
  struct Job;

  void Help(Job& job);

  const int cores_;
  std::atomic<int> busy_ = 0;  // Threads in Share(), and their helpers.
  WorkerPool helpers_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_BASE_SPARE_CORES_H_
