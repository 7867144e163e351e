#include "core/base/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

namespace rowcall {

absl::Status RunInParallel(size_t count, size_t threads,
                           absl::FunctionRef<absl::Status(size_t)> task) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    absl::Status status;
    for (size_t i = next++; i < count; i = next++) {
      status.Update(task(i));
      if (!status.ok()) next = count;
    }
    return status;
  };
  std::vector<std::future<absl::Status>> others;
  while (others.size() + 1 < std::min(threads, count)) {
    others.push_back(std::async(std::launch::async, work));
  }
  absl::Status status = work();
  for (auto& other : others) status.Update(other.get());
  return status;
}

}  // namespace rowcall
