#ifndef ROWCALL_SERVER_METRICS_SCRAPE_H_
#define ROWCALL_SERVER_METRICS_SCRAPE_H_

#include <string>
#include <string_view>
#include <vector>

#include "prometheus/metric_family.h"
#include "server/metrics/instruments.h"

namespace rowcall {

// Gathers the samples of one scrape into their families.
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

}  // namespace rowcall

#endif  // ROWCALL_SERVER_METRICS_SCRAPE_H_
