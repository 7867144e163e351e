#include "core/base/spare_cores.h"

#include <latch>
#include <memory>

namespace rowcall {

// Outlives its Share(), so a helper that comes too late need not be waited for.
struct SpareCores::Job {
  Job(size_t count, absl::FunctionRef<void(size_t)> task)
      : count(count), task(task), left(static_cast<ptrdiff_t>(count)) {}

  // Returns whether there was a task to run.
  bool RunNext() {
    const size_t number = next++;
    if (number >= count) return false;
    task(number);
    left.count_down();
    return true;
  }

  const size_t count;
  const absl::FunctionRef<void(size_t)> task;
  std::atomic<size_t> next = 0;
  std::latch left;
};

void SpareCores::Share(size_t count, absl::FunctionRef<void(size_t)> task) {
  const auto job = std::make_shared<Job>(count, task);
  const int spare = cores_ - ++busy_;
  for (int i = 0; i < spare && i + size_t{1} < count; ++i) {
    ++busy_;
    helpers_.Post([this, job] { Help(*job); });
  }
  while (job->RunNext()) {
  }
  job->left.wait();
  --busy_;
}

// Gives way as soon as another caller of Share() needs the core.
void SpareCores::Help(Job& job) {
  while (busy_ <= cores_ && job.RunNext()) {
  }
  --busy_;
}

}  // namespace rowcall
