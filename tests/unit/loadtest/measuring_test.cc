// Histograms, the driver, sweeps and reports.

#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

#include "client/loadtest/driver.h"
#include "client/loadtest/histogram.h"
#include "client/loadtest/recorder.h"
#include "client/loadtest/report.h"
#include "client/loadtest/sweep.h"
#include "core/base/status.h"
#include "tests/unit/status_matchers.h"

namespace rowcall::loadtest {
namespace {

using std::chrono::hours;
using std::chrono::microseconds;
using std::chrono::milliseconds;
using std::chrono::nanoseconds;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Ge;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Le;
using ::testing::Not;

TEST(Histogram, NeverUnderstatesAndOverstatesByUnderOnePercent) {
  for (int64_t value = 1; value < int64_t{1} << 60; value += value / 7 + 1) {
    Histogram histogram;
    histogram.Add(nanoseconds(value));
    histogram.Add(nanoseconds::max());
    const double exact = static_cast<double>(value) / 1e3;
    EXPECT_THAT(histogram.Percentile(50), AllOf(Ge(exact), Le(exact * 1.008)));
  }
}

TEST(Histogram, FindsTheTailOfMergedHistograms) {
  Histogram fast;
  Histogram slow;
  EXPECT_EQ(fast.Percentile(99), 0);
  for (int i = 0; i < 999; ++i) fast.Add(nanoseconds(100));
  slow.Add(milliseconds(7));
  fast.Merge(slow);
  EXPECT_EQ(fast.count(), 1000);
  EXPECT_EQ(fast.Percentile(99.9), 0.1);
  EXPECT_EQ(fast.Percentile(99.91), 7000);
  EXPECT_NEAR(fast.Mean(), 7.0999, 1e-9);
}

TEST(Units, RoundUpIntoTheNextUnit) {
  EXPECT_EQ(FormatRate(999.7), "1k");
  EXPECT_EQ(FormatRate(4'564'000), "4.56M");
  EXPECT_EQ(FormatRate(2.5e9), "2500M");
  EXPECT_EQ(FormatLatency(87.54), "87.5 us");
  EXPECT_EQ(FormatLatency(3e6), "3 s");
}

// Gives each lookup the answer that `script` has for its number.
class ScriptedClient : public Client {
 public:
  absl::StatusOr<Reply> Lookup(const Request&) override {
    return script(lookups++);
  }
  void LookupAsync(Request request, Callback done) override {
    done(Lookup(request));
  }
  absl::StatusOr<Description> Describe() override { return Description(); }

  std::function<absl::StatusOr<Reply>(int)> script;
  std::atomic<int> lookups = 0;
};

class DriverTest : public testing::Test {
 protected:
  // Runs until 200 lookups have been made, however long that takes.
  Measurement Run(Load load) {
    load.duration = hours(1);
    driver_.interrupted = [this] { return client_.lookups >= 200; };
    return driver_.Run(load);
  }

  ScriptedClient client_;
  Traffic traffic_ = Must(Traffic::Create(
      {.queries = {{.fixed = {.table = "t"}, .batch = 8}}},
      {.tables = {{.name = "t", .rows = 10}}}, {.ids_to_draw = 64}));
  Recorder recorder_;
  Driver driver_{client_, traffic_, recorder_};
};

TEST_F(DriverTest, AccountsForEveryRequestUnderEitherLoad) {
  client_.script = [](int lookup) -> absl::StatusOr<Reply> {
    if (lookup == 3 || lookup == 4) return Unavailable("shard 1 is down");
    return Reply{.version = 1, .failed_shards = std::vector<int>(lookup == 9)};
  };
  driver_.verify = [](const Request& request, const Reply& reply) {
    EXPECT_EQ(request.queries[0].ids.size(), 8);
    return reply.failed_shards.empty() ? absl::OkStatus() : DataLoss("bad row");
  };
  for (const Load& load : {Load{.concurrency = 3}, Load{.rate = 5000}}) {
    client_.lookups = 0;
    const Measurement run = Run(load);
    EXPECT_EQ(run.requests, client_.lookups);
    EXPECT_EQ(run.errors, 2);
    EXPECT_EQ(run.errors_by_code.at("UNAVAILABLE").message, "shard 1 is down");
    EXPECT_EQ(run.rows, 8 * (run.requests - 2));
    EXPECT_EQ(run.partial, 1);
    EXPECT_EQ(run.wrong.count, 1);
    EXPECT_EQ(run.verified, run.requests - 3);
  }
}

TEST_F(DriverTest, ChargesAStallToTheRequestsThatItHoldsUp) {
  // Every lookup that is made in the first 150 ms waits until then.
  std::atomic<bool> open = false;
  client_.script = [&](int lookup) {
    if (lookup == 0) {
      std::this_thread::sleep_for(milliseconds(150));
      open = true;
      open.notify_all();
    }
    open.wait(false);
    return Reply();
  };
  const Histogram latency = Run({.rate = 1000}).latency;
  const double fiftieth_slowest =
      100 - 100 * 49.5 / static_cast<double>(latency.count());
  EXPECT_GE(latency.Percentile(fiftieth_slowest), 100'000);
}

TEST_F(DriverTest, NoticesAVersionThatFalls) {
  client_.script = [](int lookup) {
    return Reply{.version = lookup == 50 ? 4U : 5U};
  };
  const Measurement run = Run({});
  EXPECT_EQ(run.versions_fell, 1);
  EXPECT_EQ(run.versions.at(4), 1);
}

TEST(Recorder, ForgetsTheWarmUpButForItsWrongReplies) {
  Recorder recorder;
  recorder.Record({.reply = Unavailable("starting")});
  recorder.Record({.verdict = DataLoss("bad row")});
  recorder.Begin();
  const Measurement run = recorder.Finish();
  EXPECT_EQ(run.requests, 0);
  EXPECT_EQ(run.errors, 0);
  EXPECT_EQ(run.wrong.count, 1);
}

Measurement Steady(double rate, microseconds latency) {
  Measurement run{.load = {.rate = rate}, .seconds = 1, .requests = 100};
  run.latency.Add(latency);
  return run;
}

TEST(Sweep, FindsTheKneeDespiteAPoorEstimateAndAHiccup) {
  for (const double knee : {90.0, 640.0, 1000.0, 2300.0}) {
    Sweep sweep{.p99_bound_us = 1000};
    int steps = 0;
    sweep.Run(1000, [&](double rate) {
      const bool hiccup = ++steps == 1;
      return Steady(rate, microseconds(rate > knee || hiccup ? 5000 : 900));
    });
    ASSERT_NE(sweep.Best(), nullptr);
    EXPECT_THAT(sweep.Best()->load.rate, AllOf(Ge(0.94 * knee), Le(knee)));
  }
}

TEST(Sweep, RejectsStepsThatShedOrFellBehind) {
  const Sweep sweep{.p99_bound_us = 1000};
  Measurement step = Steady(100, microseconds(10));
  EXPECT_TRUE(sweep.Holds(step));
  step.unsent = 20;
  EXPECT_FALSE(sweep.Holds(step));
  step.unsent = 0;
  step.errors = 1;
  EXPECT_FALSE(sweep.Holds(step));
}

TEST(Report, NamesEachThresholdThatWasCrossed) {
  Report report{.result = Steady(100, microseconds(2000))};
  Judge({.max_p50_us = 2000, .min_requests_per_second = 100}, report);
  EXPECT_THAT(report.failures, IsEmpty());

  report.result.errors = 2;
  Judge({.max_error_rate = 0.01, .max_p99_us = 1500, .min_rows_per_second = 1},
        report);
  EXPECT_THAT(report.failures,
              ElementsAre(HasSubstr("2 of 100 requests failed"),
                          "p99 is 2 ms, which is over --max-p99 1.5 ms",
                          "0 rows/s is under --min-rows-per-second 1"));
}

TEST(Report, WarnsOfAHotShard) {
  Report report{.result = Steady(100, microseconds(1))};
  report.result.shards = {{1000}, {2000}, {1000}};
  Judge({}, report);
  EXPECT_THAT(report.warnings, ElementsAre(HasSubstr("shard 1 is hot")));
  report.result.shards = {{1000}, {1400}, {1000}};
  EXPECT_FALSE(IsHot(report.result, 1));
}

TEST(Report, KeepsOutsideTextFromBecomingMarkup) {
  const std::string name = "</title><script>alert(1)</script>";
  Report report{.workload = name,
                .tables = {name},
                .model = name,
                .targets = {name},
                .failures = {name},
                .warnings = {name}};
  report.result.errors_by_code["INTERNAL"] = {1, name};
  EXPECT_THAT(ToHtml(report), AllOf(HasSubstr("&#60;script&#62;alert(1)"),
                                    Not(HasSubstr("<script"))));
}

TEST(Report, DrawsARunWithNoReplies) {
  EXPECT_THAT(ToHtml({}), AllOf(Not(HasSubstr("nan")), Not(HasSubstr("inf"))));
}

}  // namespace
}  // namespace rowcall::loadtest
