#include "tests/bench/peers/timed_loop.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <ctime>
#include <mutex>
#include <thread>

#include "client/loadtest/check_reply.h"
#include "core/base/status.h"
#include "core/storage/table_info.h"

namespace rowcall::bench {
namespace {

using loadtest::Clock;
using Seconds = std::chrono::duration<double>;

double CpuSeconds(const std::vector<int>& pids) {
  double total = 0;
  for (const int pid : pids) {
    clockid_t clock = 0;
    timespec time = {};
    if (clock_getcpuclockid(pid, &clock) == 0) clock_gettime(clock, &time);
    total += absl::ToDoubleSeconds(absl::DurationFromTimespec(time));
  }
  return total;
}

class TimedLoop : public Loop {
 public:
  TimedLoop(const Trial& trial, const loadtest::Traffic& traffic,
            const loadtest::ExpectedTables& tables)
      : trial_(trial), traffic_(traffic), tables_(tables) {}

  absl::StatusOr<std::string> Run(const Caller& caller) {
    std::vector<Call> calls(trial_.threads * trial_.depth);
    for (Call& call : calls) Prepare(call);
    std::vector<int> pids = trial_.pids;
    pids.push_back(getpid());

    origin_ = Clock::now();
    std::vector<std::jthread> threads(trial_.threads);
    for (size_t i = 0; i < threads.size(); ++i) {
      threads[i] = std::jthread([&, i] {
        prctl(PR_SET_TIMERSLACK, 1);
        Note(caller(*this,
                    std::span(calls).subspan(i * trial_.depth, trial_.depth)));
      });
    }
    const auto duration = absl::ToChronoNanoseconds(trial_.duration);
    Wait(duration / 5, std::ssize(calls));
    const double cpu_before = CpuSeconds(pids);
    const Clock::time_point start = Clock::now();
    phase_ = Phase::kMeasuring;
    Wait(duration, finished_ + 2 * std::ssize(calls));
    phase_ = Phase::kOver;
    const double seconds = Seconds(Clock::now() - start).count();
    const double cpu = CpuSeconds(pids) - cpu_before;
    threads.clear();
    RETURN_IF_ERROR(status_);

    loadtest::Histogram latency;
    double rows = 0;
    for (const Call& call : calls) {
      latency.Merge(call.latency);
      rows += static_cast<double>(call.rows_done);
    }
    return fmt::format(
        R"({{"rows_per_second": {}, "requests_per_second": {}, "p50_us": {}, )"
        R"("p99_us": {}, "cpu_ns_per_row": {}}})",
        rows / seconds, static_cast<double>(latency.count()) / seconds,
        latency.Percentile(50), latency.Percentile(99), cpu * 1e9 / rows);
  }

  bool Next(Call& call) override {
    if (phase_ == Phase::kOver) return false;
    const int64_t number = next_++;
    call.ids = traffic_.Fill(number, call.request.queries);
    if (trial_.rate == 0) {
      call.start = Clock::now();
      return true;
    }
    call.start = origin_ + std::chrono::round<Clock::duration>(Seconds(
                               static_cast<double>(number) / trial_.rate));
    std::this_thread::sleep_until(call.start);
    return true;
  }

  void Done(Call& call, const Reply* reply) override {
    if (phase_ == Phase::kMeasuring) {
      call.latency.Add(Clock::now() - call.start);
      call.rows_done += call.ids;
    }
    if (trial_.check) Note(Check(call, reply));
    ++finished_;
  }

 private:
  enum class Phase : uint8_t { kWarmingUp, kMeasuring, kOver };

  const TableInfo& TableOf(const Query& query) const {
    return tables_.at(query.table)->info();
  }

  static int64_t RowsOf(const Query& query) {
    return std::ssize(query.lengths.value_or(query.ids));
  }

  // Every request of a trial has results of the same sizes.
  void Prepare(Call& call) const {
    call.request.timeout = absl::Seconds(60);
    traffic_.Fill(0, call.request.queries);
    if (!trial_.use_out) return;
    std::vector<size_t> ends = {0};
    for (const Query& query : call.request.queries) {
      ends.push_back(ends.back() +
                     RowsOf(query) * FormatOf(TableOf(query)).bytes());
    }
    call.out.resize((ends.back() + sizeof(float) - 1) / sizeof(float));
    const auto bytes = std::as_writable_bytes(std::span(call.out));
    for (size_t i = 0; i < call.request.queries.size(); ++i) {
      call.request.queries[i].out =
          bytes.subspan(ends[i], ends[i + 1] - ends[i]);
    }
  }

  absl::Status Check(const Call& call, const Reply* reply) const {
    if (reply != nullptr) return CheckReply(call.request, *reply, tables_);
    Reply viewed;
    for (const Query& query : call.request.queries) {
      const TableInfo& table = TableOf(query);
      ASSIGN_OR_RETURN(
          viewed.results.emplace_back().values,
          Tensor::Borrow(table.dtype, {RowsOf(query), table.row_shape[0]},
                         *query.out));
    }
    return CheckReply(call.request, viewed, tables_);
  }

  void Note(const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    status_.Update(status);
    failed_ = !status_.ok();
  }

  // For that long, and then until that many calls have finished in all.
  void Wait(Clock::duration duration, int64_t calls) const {
    std::this_thread::sleep_for(duration);
    while (finished_ < calls && !failed_) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  const Trial& trial_;
  const loadtest::Traffic& traffic_;
  const loadtest::ExpectedTables& tables_;
  Clock::time_point origin_;
  std::atomic<Phase> phase_ = Phase::kWarmingUp;
  std::atomic<int64_t> next_ = 0;
  std::atomic<int64_t> finished_ = 0;

  std::mutex mutex_;
  absl::Status status_;
  std::atomic<bool> failed_ = false;
};

}  // namespace

absl::StatusOr<std::string> RunTrial(const Trial& trial, const Caller& caller,
                                     const loadtest::Traffic& traffic,
                                     const loadtest::ExpectedTables& tables) {
  return TimedLoop(trial, traffic, tables).Run(caller);
}

}  // namespace rowcall::bench
