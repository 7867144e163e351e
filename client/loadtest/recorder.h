#ifndef ROWCALL_CLIENT_LOADTEST_RECORDER_H_
#define ROWCALL_CLIENT_LOADTEST_RECORDER_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/loadtest/histogram.h"
#include "client/router/observer.h"
#include "core/base/mutex.h"
#include "rowcall/lookup.h"

namespace rowcall::loadtest {

using Clock = std::chrono::steady_clock;

// How fast to send requests, and for how long.
struct Load {
  // Requests a second, evenly spaced. Latency counts from when each was due,
  // so a stall is charged to every request that it holds up.
  double rate = 0;
  // Without a rate: callers that each wait for one reply, then send again.
  int concurrency = 1;

  std::chrono::nanoseconds warmup{0};
  std::chrono::nanoseconds duration{0};

  // "4 callers" or "2.5k requests/s".
  std::string Describe() const;
};

struct ErrorCount {
  int64_t count = 0;
  std::string message;  // The first one's.

  void Merge(const ErrorCount& later) {
    if (count == 0) message = later.message;
    count += later.count;
  }
};

struct ShardLoad {
  int64_t ids = 0;
  Histogram latency;  // Of each call to the shard.
};

// A slice of a run.
struct Interval {
  double end_seconds = 0;
  double requests_per_second = 0;
  int64_t errors = 0;
  double p50_us = 0;
  double p99_us = 0;
};

// What one run at one load gave. Rates and latencies are of successes only.
struct Measurement {
  Load load;
  double seconds = 0;

  int64_t requests = 0;  // Failed ones too.
  int64_t errors = 0;
  int64_t unsent = 0;  // Due, but the sender never got to them.
  int64_t rows = 0;    // Ids looked up.
  int64_t missing = 0;
  int64_t partial = 0;
  int64_t verified = 0;
  // Replies whose version could not be read from the source.
  ErrorCount unverified;
  int64_t retries = 0;
  int64_t hedges = 0;
  Histogram latency;
  std::map<std::string, ErrorCount> errors_by_code;
  std::map<uint64_t, int64_t> versions;
  std::vector<ShardLoad> shards;
  std::vector<Interval> timeline;

  // These two include the warm-up, because a wrong reply is a failure at any
  // time.
  ErrorCount wrong;
  int64_t versions_fell = 0;

  double PerSecond(int64_t count) const {
    return seconds > 0 ? static_cast<double>(count) / seconds : 0;
  }
  double RequestsPerSecond() const { return PerSecond(requests - errors); }
  double RowsPerSecond() const { return PerSecond(rows); }
  // Allows for the requests that were due just as the run ended.
  bool KeptUp() const { return unsent <= 1 + requests / 50; }
  double ErrorRate() const {
    return static_cast<double>(errors) /
           static_cast<double>(requests > 0 ? requests : 1);
  }
};

// One finished request.
struct Outcome {
  absl::StatusOr<Reply> reply = Reply();
  std::chrono::nanoseconds latency{0};
  int64_t ids = 0;
  uint64_t version_floor = 0;           // Seen before it was sent.
  std::optional<absl::Status> verdict;  // If checked. DATA_LOSS means wrong.
};

// Collects the outcomes of requests, and the Router's events, into a
// Measurement. The Driver calls Begin(), then Record() from its sending threads
// and Tick() at intervals, then Finish(). It can then record another run.
// Thread-safe.
class Recorder : public RouterObserver {
 public:
  void Record(const Outcome& outcome);

  uint64_t highest_version() const { return highest_version_; }

  // Ends the warm-up.
  void Begin();
  // Ends an interval of the timeline.
  void Tick();
  // A line of text about the period since the previous one.
  std::string Progress();
  Measurement Finish();

  void OnShardAnswer(int shard, int64_t ids,
                     std::chrono::nanoseconds latency) override;
  void OnRetry() override;
  void OnHedge() override;

 private:
  struct Window {
    Clock::time_point start = Clock::now();
    Histogram latency;
    int64_t rows = 0;
    int64_t errors = 0;
  };

  std::atomic<uint64_t> highest_version_ = 0;

  Mutex mutex_;
  Clock::time_point start_ ABSL_GUARDED_BY(mutex_) = Clock::now();
  Measurement total_ ABSL_GUARDED_BY(mutex_);
  Window interval_ ABSL_GUARDED_BY(mutex_);
  Window progress_ ABSL_GUARDED_BY(mutex_);
};

// Three significant digits: "950", "12.3k", "4.56M".
std::string FormatRate(double rate);

// "87.5 us", "1.2 ms", "3 s".
std::string FormatLatency(double microseconds);

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_RECORDER_H_
