// The instruments that count traffic, and the code that turns them into
// Prometheus samples.

#ifndef ROWCALL_SERVER_METRICS_SCRAPE_H_
#define ROWCALL_SERVER_METRICS_SCRAPE_H_

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <string_view>
#include <vector>

#include "prometheus/metric_family.h"

namespace rowcall {

// Counter and LatencyHistogram take no lock, unlike prometheus-cpp's histogram,
// because every request thread writes to the same few.
class Counter {
 public:
  void Add(int64_t n = 1) { value_.fetch_add(n, std::memory_order_relaxed); }
  int64_t value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<int64_t> value_ = 0;
};

struct LatencyHistogram {
  static constexpr std::array<int64_t, 18> kBoundsMicros = {
      10,      25,      50,      100,       250,       500,
      1'000,   2'500,   5'000,   10'000,    25'000,    50'000,
      100'000, 250'000, 500'000, 1'000'000, 2'500'000, 10'000'000};

  void Add(std::chrono::nanoseconds latency) {
    const int64_t micros =
        std::chrono::ceil<std::chrono::microseconds>(latency).count();
    buckets[std::ranges::lower_bound(kBoundsMicros, micros) -
            kBoundsMicros.begin()]
        .Add();
    total_micros.Add(micros);
  }

  std::array<Counter, kBoundsMicros.size() + 1> buckets;  // Not cumulative.
  Counter total_micros;
};

// Builds the response to one Prometheus scrape. Add() samples in any order, and
// Finish() returns them grouped by name.
class Scrape {
 public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  // A counter if the name ends in "_total", and otherwise a gauge.
  void Add(std::string_view name, std::string_view help, double value,
           Labels labels = {});
  void Add(std::string_view name, std::string_view help,
           const LatencyHistogram& histogram, Labels labels = {});

  std::vector<prometheus::MetricFamily> Finish() && {
    return std::move(families_);
  }

 private:
  prometheus::ClientMetric& NewSample(std::string_view name,
                                      std::string_view help,
                                      prometheus::MetricType type,
                                      Labels labels);

  std::vector<prometheus::MetricFamily> families_;
};

struct MetricSources;

// Adds what is read at the moment of a scrape: readiness, versions, tables,
// replicas, the certificate and the process's own figures.
void AddState(const MetricSources& sources, Scrape& scrape);

}  // namespace rowcall

#endif  // ROWCALL_SERVER_METRICS_SCRAPE_H_
