#include "client/loadtest/recorder.h"

#include <array>
#include <string_view>
#include <utility>

#include "core/base/status.h"
#include "fmt/core.h"

namespace rowcall::loadtest {
namespace {

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

void Count(const absl::Status& error, ErrorCount& errors) {
  if (errors.count++ == 0) errors.message = Message(error);
}

// Each unit is a thousand times the one before.
std::string WithUnit(double value,
                     const std::array<std::string_view, 3>& units) {
  for (const std::string_view unit : units) {
    if (value < 999.5) return fmt::format("{:.3g}{}", value, unit);
    value /= 1000;
  }
  return fmt::format("{:.0f}{}", value * 1000, units.back());
}

}  // namespace

std::string Load::Describe() const {
  if (rate > 0) return fmt::format("{} requests/s", FormatRate(rate));
  return fmt::format("{} caller{}", concurrency, concurrency == 1 ? "" : "s");
}

void Recorder::Record(const Outcome& outcome) {
  const MutexLock lock(mutex_);
  ++total_.requests;
  if (!outcome.reply.ok()) {
    const absl::Status& error = outcome.reply.status();
    Count(error, total_.errors_by_code[absl::StatusCodeToString(error.code())]);
    ++total_.errors;
    ++interval_.errors;
    return;
  }

  const Reply& reply = *outcome.reply;
  total_.latency.Add(outcome.latency);
  total_.rows += outcome.ids;
  for (Window* window : {&interval_, &progress_}) {
    window->latency.Add(outcome.latency);
    window->rows += outcome.ids;
  }
  for (const Result& result : reply.results) {
    total_.missing += std::ssize(result.missing);
  }
  if (!reply.failed_shards.empty()) ++total_.partial;

  ++total_.versions[reply.version];
  if (reply.version < outcome.version_floor) ++total_.versions_fell;
  if (reply.version > highest_version_) highest_version_ = reply.version;

  if (!outcome.verdict) return;
  if (outcome.verdict->ok()) {
    ++total_.verified;
  } else {
    Count(*outcome.verdict, absl::IsDataLoss(*outcome.verdict)
                                ? total_.wrong
                                : total_.unverified);
  }
}

void Recorder::Begin() {
  const MutexLock lock(mutex_);
  total_ = {.wrong = total_.wrong, .versions_fell = total_.versions_fell};
  start_ = Clock::now();
  interval_ = progress_ = {};
}

void Recorder::Tick() {
  const MutexLock lock(mutex_);
  const Window window = std::exchange(interval_, {});
  total_.timeline.push_back({
      .end_seconds = SecondsSince(start_),
      .requests_per_second = static_cast<double>(window.latency.count()) /
                             SecondsSince(window.start),
      .errors = window.errors,
      .p50_us = window.latency.Percentile(50),
      .p99_us = window.latency.Percentile(99),
  });
}

std::string Recorder::Progress() {
  const MutexLock lock(mutex_);
  const Window window = std::exchange(progress_, {});
  const double seconds = SecondsSince(window.start);
  return fmt::format(
      "{:4.0f} s {:>7} requests/s {:>7} rows/s  p50 {:>8}  p99 {:>8}  "
      "{} errors and {} wrong in {} requests",
      SecondsSince(start_),
      FormatRate(static_cast<double>(window.latency.count()) / seconds),
      FormatRate(static_cast<double>(window.rows) / seconds),
      FormatLatency(window.latency.Percentile(50)),
      FormatLatency(window.latency.Percentile(99)), total_.errors,
      total_.wrong.count, total_.requests);
}

Measurement Recorder::Finish() {
  const MutexLock lock(mutex_);
  total_.seconds = SecondsSince(start_);
  return std::exchange(total_, {});
}

void Recorder::OnShardAnswer(int shard, int64_t ids,
                             std::chrono::nanoseconds latency) {
  const MutexLock lock(mutex_);
  if (shard >= std::ssize(total_.shards)) total_.shards.resize(shard + 1);
  total_.shards[shard].ids += ids;
  total_.shards[shard].latency.Add(latency);
}

void Recorder::OnRetry() {
  const MutexLock lock(mutex_);
  ++total_.retries;
}

void Recorder::OnHedge() {
  const MutexLock lock(mutex_);
  ++total_.hedges;
}

std::string FormatRate(double rate) { return WithUnit(rate, {"", "k", "M"}); }

std::string FormatLatency(double microseconds) {
  return WithUnit(microseconds, {" us", " ms", " s"});
}

}  // namespace rowcall::loadtest
