#include "server/disk/read_queue.h"

#include <libaio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "core/base/assert.h"
#include "core/base/status.h"

namespace rowcall {
namespace {

void ReadNow(ReadQueue::Request& request) {
  const ssize_t got = pread(request.descriptor, request.out.data(),
                            request.out.size(), request.offset);
  request.result = got < 0 ? -errno : got;
}

class AioQueue final : public ReadQueue {
 public:
  static constexpr size_t kDepth = 128;

  explicit AioQueue(io_context_t context) : context_(context) {}
  ~AioQueue() override { io_destroy(context_); }

  size_t depth() const override { return kDepth; }

  void Exchange(std::span<Request* const> fresh,
                std::vector<Request*>& ended) override {
    ROWCALL_ASSERT(running_ + fresh.size() <= kDepth);
    Submit(fresh, ended);
    if (running_ == 0) return;
    // Taking several at once saves calls, while the rest keep the device busy.
    const int64_t least = std::max<int64_t>(running_ / 4, 1);
    timespec patience = {.tv_nsec = 1'000'000};
    std::array<io_event, kDepth> events;
    const int count =
        io_getevents(context_, least, kDepth, events.data(), &patience);
    for (const io_event& event : std::span(events).first(std::max(count, 0))) {
      ended.push_back(static_cast<Request*>(event.data));
      ended.back()->result = static_cast<int64_t>(event.res);
      --running_;
    }
  }

 private:
  void Submit(std::span<Request* const> fresh, std::vector<Request*>& ended) {
    std::array<iocb*, kDepth> pointers;
    for (size_t i = 0; i < fresh.size(); ++i) {
      Request& request = *fresh[i];
      pointers[i] = &controls_[i];
      io_prep_pread(pointers[i], request.descriptor, request.out.data(),
                    request.out.size(), request.offset);
      pointers[i]->data = &request;
    }
    for (size_t next = 0; next < fresh.size();) {
      const int started = io_submit(
          context_, static_cast<int64_t>(fresh.size() - next), &pointers[next]);
      if (started > 0) {
        running_ += started;
        next += started;
        continue;
      }
      // The kernel may be short of room for it, which is not the disk's fault.
      ReadNow(*fresh[next]);
      ended.push_back(fresh[next++]);
    }
  }

  io_context_t context_;
  std::array<iocb, kDepth> controls_{};  // The kernel copies them.
  int64_t running_ = 0;
};

class BlockingQueue final : public ReadQueue {
 public:
  size_t depth() const override { return 1; }

  void Exchange(std::span<Request* const> fresh,
                std::vector<Request*>& ended) override {
    for (Request* request : fresh) {
      ReadNow(*request);
      ended.push_back(request);
    }
  }
};

}  // namespace

absl::StatusOr<std::unique_ptr<ReadQueue>> NewAioQueue() {
  io_context_t context = nullptr;
  errno = -io_setup(AioQueue::kDepth, &context);
  if (errno != 0) return ErrnoError("cannot use Linux AIO");
  return std::make_unique<AioQueue>(context);
}

std::unique_ptr<ReadQueue> NewBlockingQueue() {
  return std::make_unique<BlockingQueue>();
}

}  // namespace rowcall
