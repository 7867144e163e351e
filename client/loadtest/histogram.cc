#include "client/loadtest/histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace rowcall::loadtest {
namespace {

// Each power of two is cut into 2^kBits buckets.
constexpr int kBits = 7;

size_t BucketOf(uint64_t value) {
  const int width = static_cast<int>(std::bit_width(value));
  const int shift = std::max(width - kBits - 1, 0);
  return (static_cast<size_t>(shift) << kBits) + (value >> shift);
}

uint64_t HighestIn(size_t bucket) {
  const size_t shift = std::max<size_t>(bucket >> kBits, 1) - 1;
  return ((bucket - (shift << kBits) + 1) << shift) - 1;
}

}  // namespace

void Histogram::Add(std::chrono::nanoseconds latency) {
  const uint64_t value = std::max<int64_t>(latency.count(), 0);
  const size_t bucket = BucketOf(value);
  if (bucket >= buckets_.size()) buckets_.resize(bucket + 1);
  ++buckets_[bucket];
  ++count_;
  max_ = std::max(max_, value);
  sum_ += static_cast<double>(value);
}

void Histogram::Merge(const Histogram& other) {
  buckets_.resize(std::max(buckets_.size(), other.buckets_.size()));
  for (size_t i = 0; i < other.buckets_.size(); ++i) {
    buckets_[i] += other.buckets_[i];
  }
  count_ += other.count_;
  max_ = std::max(max_, other.max_);
  sum_ += other.sum_;
}

double Histogram::Mean() const {
  return count_ == 0 ? 0 : sum_ / static_cast<double>(count_) / 1e3;
}

double Histogram::Percentile(double percent) const {
  // The allowance keeps 99.9% of 1,000 from rounding up to the 1,000th.
  const double exact = percent / 100 * static_cast<double>(count_) - 1e-6;
  int64_t left = std::max<int64_t>(std::llround(std::ceil(exact)), 1);
  for (size_t i = 0; i < buckets_.size(); ++i) {
    left -= buckets_[i];
    if (left <= 0) {
      return static_cast<double>(std::min(HighestIn(i), max_)) / 1e3;
    }
  }
  return Max();
}

}  // namespace rowcall::loadtest
