#include "client/loadtest/driver.h"

#include <sys/prctl.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <stop_token>
#include <thread>
#include <utility>
#include <vector>

#include "core/base/mutex.h"

namespace rowcall::loadtest {
namespace {

using std::chrono::milliseconds;
using std::chrono::nanoseconds;
using std::chrono::seconds;

void Record(const Driver& driver, const Request& request, Outcome& outcome) {
  if (driver.verify && outcome.reply.ok()) {
    outcome.verdict = driver.verify(request, *outcome.reply);
  }
  driver.recorder.Record(outcome);
}

// Keeps time for a run, on the calling thread.
void Watch(const Driver& driver, const Load& load) {
  const auto wait = [&](Clock::time_point until) {
    while (!driver.interrupted() && Clock::now() < until) {
      std::this_thread::sleep_until(
          std::min(until, Clock::now() + milliseconds(100)));
    }
    return !driver.interrupted();
  };
  if (load.warmup.count() > 0) {
    driver.log("warming up");
    if (!wait(Clock::now() + load.warmup)) return;
    driver.recorder.Begin();
  }
  driver.log("measuring " + load.Describe());

  const Clock::time_point start = Clock::now();
  const nanoseconds interval =
      load.duration > seconds(20) ? seconds(1) : milliseconds(200);
  for (nanoseconds at = interval; at <= load.duration; at += interval) {
    if (!wait(start + at)) return;
    driver.recorder.Tick();
    if (at % seconds(1) == seconds(0)) driver.log(driver.recorder.Progress());
  }
  wait(start + load.duration);
}

void RunClosedLoop(const Driver& driver, const Load& load) {
  std::atomic<int64_t> next = 0;
  const auto send = [&](const std::stop_token& stop) {
    Request request = driver.envelope;
    while (!stop.stop_requested()) {
      Outcome outcome{.ids = driver.traffic.Fill(next++, request.queries),
                      .version_floor = driver.recorder.highest_version()};
      const Clock::time_point sent = Clock::now();
      outcome.reply = driver.client.Lookup(request);
      outcome.latency = Clock::now() - sent;
      Record(driver, request, outcome);
      // Errors can be instant, and would otherwise drown the successes.
      if (!outcome.reply.ok()) std::this_thread::sleep_for(milliseconds(1));
    }
  };
  std::vector<std::jthread> callers;
  callers.reserve(load.concurrency);
  for (int i = 0; i < load.concurrency; ++i) callers.emplace_back(send);
  Watch(driver, load);
  for (std::jthread& caller : callers) caller.request_stop();
}

// Sends requests on a schedule, however long the replies take, so that a slow
// server cannot lower the load that it is measured under.
class FixedRate {
 public:
  FixedRate(const Driver& driver, double rate) : driver_(driver), rate_(rate) {}

  // Returns how many requests fell due but were never sent.
  int64_t Run(const Load& load) {
    const unsigned cores = std::thread::hardware_concurrency();
    std::vector<std::jthread> checkers;
    for (unsigned i = 0; driver_.verify && i < std::max(cores / 2, 1U); ++i) {
      checkers.emplace_back([this] { Check(); });
    }
    std::vector<std::jthread> senders(std::clamp(cores / 4, 1U, 8U));
    for (std::jthread& sender : senders) {
      sender = std::jthread([this] { Send(); });
    }
    Watch(driver_, load);

    const MutexLock lock(mutex_);
    stopping_ = true;
    const std::chrono::duration<double> elapsed = Clock::now() - start_;
    const int64_t unsent =
        static_cast<int64_t>(elapsed.count() * rate_) - sent_;
    stopped_.notify_all();
    room_.notify_all();
    work_.notify_all();
    while (outstanding_ > 0) mutex_.Wait(room_);
    return std::max<int64_t>(unsent, 0);
  }

 private:
  // These bound memory when the cluster or the checkers cannot keep up.
  static constexpr int64_t kMostOutstanding = 4096;
  static constexpr size_t kMostUnchecked = 256;

  void Send() {
    // By default the kernel may oversleep by 50 us, which would count.
    prctl(PR_SET_TIMERSLACK, 1);
    Request request = driver_.envelope;
    for (;;) {
      const int64_t number = next_++;
      const Clock::time_point due =
          start_ + nanoseconds(static_cast<int64_t>(
                       static_cast<double>(number) * 1e9 / rate_));
      const int64_t ids = driver_.traffic.Fill(number, request.queries);
      Request copy = request;
      if (!WaitForTurn(due)) return;
      const uint64_t floor = driver_.recorder.highest_version();
      driver_.client.LookupAsync(
          std::move(copy), [=, this](absl::StatusOr<Reply> reply) {
            const nanoseconds latency = Clock::now() - due;
            Finish(number, {std::move(reply), latency, ids, floor});
          });
    }
  }

  bool WaitForTurn(Clock::time_point due) {
    const MutexLock lock(mutex_);
    while (!stopping_ && Clock::now() < due) {
      mutex_.WaitFor(stopped_, due - Clock::now());
    }
    while (!stopping_ && (outstanding_ >= kMostOutstanding ||
                          unchecked_.size() >= kMostUnchecked)) {
      mutex_.Wait(room_);
    }
    if (stopping_) return false;
    ++outstanding_;
    ++sent_;
    return true;
  }

  // Runs on the client's threads, which must not be held up by checking.
  void Finish(int64_t number, Outcome outcome) {
    if (driver_.verify && outcome.reply.ok()) {
      const MutexLock lock(mutex_);
      unchecked_.emplace_back(number, std::move(outcome));
      work_.notify_one();
      return;
    }
    driver_.recorder.Record(outcome);
    const MutexLock lock(mutex_);
    Retire();
  }

  void Check() {
    Request request = driver_.envelope;
    const MutexLock lock(mutex_);
    for (;;) {
      while (unchecked_.empty() && (!stopping_ || outstanding_ > 0)) {
        mutex_.Wait(work_);
      }
      if (unchecked_.empty()) return;
      auto [number, outcome] = std::move(unchecked_.front());
      unchecked_.pop_front();
      mutex_.unlock();
      driver_.traffic.Fill(number, request.queries);
      Record(driver_, request, outcome);
      mutex_.lock();
      Retire();
    }
  }

  void Retire() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    --outstanding_;
    room_.notify_all();
    if (stopping_) work_.notify_all();
  }

  const Driver& driver_;
  const double rate_;
  const Clock::time_point start_ = Clock::now();
  std::atomic<int64_t> next_ = 0;

  Mutex mutex_;
  std::condition_variable stopped_;
  std::condition_variable room_;
  std::condition_variable work_;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  int64_t sent_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t outstanding_ ABSL_GUARDED_BY(mutex_) =
      0;  // Sent and not yet recorded.
  std::deque<std::pair<int64_t, Outcome>> unchecked_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

Measurement Driver::Run(const Load& load) const {
  recorder.Begin();
  int64_t unsent = 0;
  if (load.rate > 0) {
    unsent = FixedRate(*this, load.rate).Run(load);
  } else {
    RunClosedLoop(*this, load);
  }
  Measurement measurement = recorder.Finish();
  measurement.load = load;
  measurement.unsent = unsent;
  return measurement;
}

}  // namespace rowcall::loadtest
