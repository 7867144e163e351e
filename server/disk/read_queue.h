#ifndef ROWCALL_SERVER_DISK_READ_QUEUE_H_
#define ROWCALL_SERVER_DISK_READ_QUEUE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace rowcall {

// One thread's way to read from the device. It hides whether the kernel takes
// many reads at once, and lets tests put a faulty device in its place.
class ReadQueue {
 public:
  struct Request {
    int descriptor = -1;
    int64_t offset = 0;
    std::span<std::byte> out;
    int64_t result = 0;  // The bytes read, or a negated errno.
  };

  virtual ~ReadQueue() = default;

  // The most requests that it may have at a time.
  virtual size_t depth() const = 0;
  // Starts `fresh`, waits a little for requests to end, and appends those that
  // have to `ended`.
  virtual void Exchange(std::span<Request* const> fresh,
                        std::vector<Request*>& ended) = 0;
};

// Linux AIO, which is asynchronous only for direct reads. io_uring is no faster
// here, and containers' default seccomp profiles forbid it.
absl::StatusOr<std::unique_ptr<ReadQueue>> NewAioQueue();
// One read at a time.
std::unique_ptr<ReadQueue> NewBlockingQueue();

}  // namespace rowcall

#endif  // ROWCALL_SERVER_DISK_READ_QUEUE_H_
