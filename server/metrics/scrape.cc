#include "server/metrics/scrape.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace rowcall {

using prometheus::MetricType;

void Scrape::Add(std::string_view name, std::string_view help, double value,
                 Labels labels) {
  if (name.ends_with("_total")) {
    NewSample(name, help, MetricType::Counter, std::move(labels))
        .counter.value = value;
  } else {
    NewSample(name, help, MetricType::Gauge, std::move(labels)).gauge.value =
        value;
  }
}

void Scrape::Add(std::string_view name, std::string_view help,
                 const LatencyHistogram& histogram, Labels labels) {
  constexpr auto& kBounds = LatencyHistogram::kBoundsMicros;
  auto& sample =
      NewSample(name, help, MetricType::Histogram, std::move(labels)).histogram;
  for (size_t i = 0; i < histogram.buckets.size(); ++i) {
    sample.sample_count += histogram.buckets[i].value();
    sample.bucket.push_back(
        {.cumulative_count = sample.sample_count,
         .upper_bound = i < kBounds.size()
                            ? kBounds[i] / 1e6
                            : std::numeric_limits<double>::infinity()});
  }
  sample.sample_sum = histogram.total_micros.value() / 1e6;
}

prometheus::ClientMetric& Scrape::NewSample(std::string_view name,
                                            std::string_view help,
                                            MetricType type, Labels labels) {
  auto family =
      std::ranges::find(families_, name, &prometheus::MetricFamily::name);
  if (family == families_.end()) {
    family =
        families_.insert(family, {std::string(name), std::string(help), type});
  }
  prometheus::ClientMetric& sample = family->metric.emplace_back();
  sample.label = std::move(labels);
  return sample;
}

}  // namespace rowcall
