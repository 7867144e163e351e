#include "client/loadtest/distribution.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace rowcall::loadtest {

RowSampler::RowSampler(int64_t rows, double exponent)
    : rows_(rows),
      exponent_(exponent),
      lowest_area_(Area(1.5) - 1),
      highest_area_(Area(static_cast<double>(rows) + 0.5)),
      stride_(std::llround(static_cast<double>(rows) / std::numbers::phi)) {
  while (std::gcd(stride_, rows_) != 1) ++stride_;
}

double RowSampler::Area(double x) const {
  const double power = 1 - exponent_;
  return power == 0 ? std::log(x) : std::expm1(power * std::log(x)) / power;
}

double RowSampler::InverseArea(double area) const {
  const double power = 1 - exponent_;
  if (power == 0) return std::exp(area);
  return std::exp(std::log1p(std::max(area * power, -1.0)) / power);
}

// Rejection-inversion: pick a point under the continuous curve, and keep it if
// it lies in the section of its rank's strip whose area is that rank's weight.
int64_t RowSampler::Draw(Random& random) const {
  if (exponent_ == 0) return random.Below(rows_);
  for (;;) {
    const double area =
        std::lerp(lowest_area_, highest_area_, random.Fraction());
    const double x = InverseArea(area);
    const double rank =
        std::clamp(std::round(x), 1.0, static_cast<double>(rows_));
    if (x >= rank || area >= Area(rank + 0.5) - std::pow(rank, -exponent_)) {
      const auto steps = static_cast<__uint128_t>(std::llround(rank) - 1);
      return static_cast<int64_t>(steps * stride_ % rows_);
    }
  }
}

}  // namespace rowcall::loadtest
