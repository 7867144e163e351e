#ifndef ROWCALL_SERVER_DISK_DISK_READER_H_
#define ROWCALL_SERVER_DISK_DISK_READER_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "core/base/clock.h"
#include "core/base/memory_budget.h"
#include "core/base/mutex.h"
#include "core/storage/disk/block_reads.h"
#include "server/disk/read_queue.h"

namespace rowcall {

// Reads what lookups have missed in the cache, so that no event loop waits for
// the device. It has a thread for each ReadQueue, whose depths bound the reads
// in flight. Lookups are served in order, but none waits for all of a large
// one. Thread-safe.
class DiskReader final : public BlockReader {
 public:
  using Queues = std::vector<std::unique_ptr<ReadQueue>>;
  // Hears of each read that ends: whether it succeeded, and how long it took.
  using OnRead = std::function<void(bool, std::chrono::nanoseconds)>;

  // The best queues that `disk` and the kernel allow, for a server of that many
  // request threads.
  static Queues ChooseQueues(const Disk& disk, int threads);

  // Waiting lookups may hold `most_bytes` of `budget`.
  DiskReader(Queues queues, MemoryBudget& budget, int64_t most_bytes,
             OnRead on_read);
  // Waits for the reads in flight. No Fetch may be left.
  ~DiskReader() override;

  absl::Status Start(std::shared_ptr<BlockReads> reads) override;
  MemoryAccount& memory() override { return memory_; }

 private:
  struct Waiting {
    std::shared_ptr<BlockReads> reads;
    Clock::time_point since;
    size_t taken = 0;
  };
  struct Flight;
  class Worker;

  // Sets up `flight` for the next read. Returns whether there is one.
  bool Take(Flight& flight, Clock::time_point now)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Report(const absl::Status& verdict, Clock::time_point started,
              Clock::time_point now);

  MemoryAccount memory_;
  const OnRead on_read_;
  std::atomic<Clock::time_point> next_warning_{};

  Mutex mutex_;
  std::condition_variable wanted_;
  std::deque<Waiting> waiting_ ABSL_GUARDED_BY(mutex_);
  int in_flight_ ABSL_GUARDED_BY(mutex_) = 0;
  // When a read last ended, or began while no other was in flight.
  Clock::time_point last_heard_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_DISK_DISK_READER_H_
