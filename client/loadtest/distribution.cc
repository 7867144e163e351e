#include "client/loadtest/distribution.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace rowcall::loadtest {

RowSampler::RowSampler(int64_t rows, Skew skew)
    : rows_(rows),
      exponent_(skew.zipf),
      meta_(skew.meta),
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

int64_t RowSampler::Draw(Random& random) const {
  if (!meta_ && exponent_ == 0) return random.Below(rows_);
  const __uint128_t rank = meta_ ? DrawMetaRank(random) : DrawZipfRank(random);
  return static_cast<int64_t>(rank * stride_ % rows_);
}

// In the traces, the hottest 0.8% of the rows take 42 to 45% of the lookups,
// and the hottest 11 to 12% take 72 to 74%. One power law joins those two
// points, and another joins the second to all rows and all lookups.
int64_t RowSampler::DrawMetaRank(Random& random) const {
  constexpr double kRows = 0.115;
  constexpr double kLookups = 0.73;
  static const double kHot =
      std::log(0.008 / kRows) / std::log(0.435 / kLookups);
  static const double kCold = std::log(kRows) / std::log(kLookups);
  const double lookups = random.Fraction();
  const double rows =
      kRows * std::pow(lookups / kLookups, lookups < kLookups ? kHot : kCold);
  return std::min(static_cast<int64_t>(rows * static_cast<double>(rows_)),
                  rows_ - 1);
}

// Rejection-inversion: pick a point under the continuous curve, and keep it if
// it lies in the section of its rank's strip whose area is that rank's weight.
int64_t RowSampler::DrawZipfRank(Random& random) const {
  for (;;) {
    const double area =
        std::lerp(lowest_area_, highest_area_, random.Fraction());
    const double x = InverseArea(area);
    const double rank =
        std::clamp(std::round(x), 1.0, static_cast<double>(rows_));
    if (x >= rank || area >= Area(rank + 0.5) - std::pow(rank, -exponent_)) {
      return std::llround(rank) - 1;
    }
  }
}

}  // namespace rowcall::loadtest
