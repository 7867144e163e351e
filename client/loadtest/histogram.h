#ifndef ROWCALL_CLIENT_LOADTEST_HISTOGRAM_H_
#define ROWCALL_CLIENT_LOADTEST_HISTOGRAM_H_

#include <chrono>
#include <cstdint>
#include <vector>

namespace rowcall::loadtest {

// Gives percentiles of any number of latencies without storing them, each to
// within 0.8%. Not thread-safe.
class Histogram {
 public:
  void Add(std::chrono::nanoseconds latency);
  void Merge(const Histogram& other);

  int64_t count() const { return count_; }

  // In microseconds, and 0 while empty. A percentile is never understated.
  double Mean() const;
  double Max() const { return static_cast<double>(max_) / 1e3; }
  double Percentile(double percent) const;

 private:
  std::vector<int64_t> buckets_;
  int64_t count_ = 0;
  uint64_t max_ = 0;
  double sum_ = 0;
};

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_HISTOGRAM_H_
