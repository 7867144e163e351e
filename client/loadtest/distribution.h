// Random numbers that are the same for a seed on every platform, which the
// standard library's distributions are not.

#ifndef ROWCALL_CLIENT_LOADTEST_DISTRIBUTION_H_
#define ROWCALL_CLIENT_LOADTEST_DISTRIBUTION_H_

#include <cstdint>

#include "core/partition/partition.h"

namespace rowcall::loadtest {

// SplitMix64.
class Random {
 public:
  explicit Random(uint64_t seed)
      : state_(HashKey(static_cast<int64_t>(seed))) {}

  uint64_t Next() {
    state_ += 0x9e3779b97f4a7c15;
    return HashKey(static_cast<int64_t>(state_));
  }

  // In [0, bound).
  int64_t Below(int64_t bound) {
    return static_cast<int64_t>(__uint128_t{Next()} * bound >> 64);
  }

  // In [0, 1).
  double Fraction() { return static_cast<double>(Next() >> 11) * 0x1p-53; }

 private:
  uint64_t state_;
};

// How unevenly rows are asked for. By default they are equally popular.
struct Skew {
  // The kth most popular row is drawn in proportion to k^-zipf.
  double zipf = 0;
  // As in Meta's published DLRM traces, whatever the table's size.
  bool meta = false;
};

// Draws row numbers in [0, rows). Popular rows lie scattered over the table, as
// they do when ids are hashes.
class RowSampler {
 public:
  RowSampler(int64_t rows, Skew skew);

  int64_t Draw(Random& random) const;

 private:
  // These count from 0, the most popular.
  int64_t DrawZipfRank(Random& random) const;
  int64_t DrawMetaRank(Random& random) const;

  // The area under x^-exponent from 1 to `x`, and its inverse.
  double Area(double x) const;
  double InverseArea(double area) const;

  int64_t rows_;
  double exponent_;
  bool meta_;
  double lowest_area_;
  double highest_area_;
  int64_t stride_;  // Coprime to `rows_`: the step from one rank to the next.
};

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_DISTRIBUTION_H_
