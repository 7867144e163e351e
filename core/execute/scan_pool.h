#ifndef ROWCALL_CORE_EXECUTE_SCAN_POOL_H_
#define ROWCALL_CORE_EXECUTE_SCAN_POOL_H_

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "core/base/errand.h"
#include "core/execute/scan.h"
#include "core/table/snapshot.h"

namespace rowcall {

class ScanPool;

// The scans of one call's top-k queries. They come before the rest of the call,
// whose turns then only copy what they found.
class Scans final : public Errand, public std::enable_shared_from_this<Scans> {
 public:
  // For valid `queries`, of which some are for top-k. See Errand::Own().
  static std::shared_ptr<Scans> Create(std::span<const ShardQuery> queries,
                                       const ModelInfo& model);
  static int64_t MostBytes(std::span<const ShardQuery> queries,
                           const ModelInfo& model);

  // Call once. Without a `pool`, it scans on this thread until it is done() or
  // is told to `stop`. An error is also left in status().
  void Start(const Snapshot& snapshot, Terms terms, ScanPool* pool,
             const std::stop_token& stop = {});
  bool started() const { return started_; }

  // Once it is done: its status(), or that it has found too much key text for
  // one message.
  absl::Status Outcome() const;
  // Once it has succeeded. Null for any other kind of query.
  const Found* found(size_t query) const {
    return scans_[query].scan ? &scans_[query].scan->found() : nullptr;
  }

 private:
  friend class ScanPool;

  struct Entry {
    std::unique_ptr<Scan> scan;
    uint32_t table = 0;
    size_t stretches = 0;
  };
  struct Step {
    Scan* scan;
    size_t stretch;
  };

  std::optional<Step> Take(Clock::time_point now);
  void Run(Step step);
  void Fail(absl::Status error);

  std::vector<Entry> scans_;  // By query.
  bool started_ = false;
  size_t stretches_ = 0;
  std::atomic<size_t> untaken_ = 0;
  size_t next_query_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t next_stretch_ ABSL_GUARDED_BY(mutex_) = 0;
};

// The threads on which a server scans, so that no event loop does. They take a
// stretch of each waiting call in turn. While other lookups are arriving, only
// half of the threads work, which leaves those lookups cores of their own.
// Thread-safe.
class ScanPool {
 public:
  explicit ScanPool(int threads);
  ~ScanPool();  // No call may be left.

  // Call for each lookup that does not scan.
  void NoteLookup(Clock::time_point now) {
    if (now > shared_until_.load(std::memory_order_relaxed) - kShareTime / 2) {
      shared_until_.store(now + kShareTime, std::memory_order_relaxed);
    }
  }

 private:
  friend class Scans;

  static constexpr std::chrono::milliseconds kShareTime{100};

  // Refuses scans that would not have the threads for long enough.
  absl::Status Add(std::shared_ptr<Scans> scans);
  int UsableThreads(Clock::time_point now) const;
  void Work();

  const int size_;
  std::atomic<Clock::time_point> shared_until_{};

  Mutex mutex_;
  std::condition_variable wanted_;
  std::deque<std::shared_ptr<Scans>> waiting_ ABSL_GUARDED_BY(mutex_);
  int working_ ABSL_GUARDED_BY(mutex_) = 0;
  // Lately. Estimates of cost are too rough to refuse work by.
  Clock::duration stretch_time_ ABSL_GUARDED_BY(mutex_){};
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_EXECUTE_SCAN_POOL_H_
