// What a publish learns of a table's values as they stream past.

#ifndef ROWCALL_CORE_REPOSITORY_SURVEY_H_
#define ROWCALL_CORE_REPOSITORY_SURVEY_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "core/kernels/row_format.h"

namespace rowcall {

// Rows are numbered as in their source.
struct Survey {
  int64_t rows = 0;

  // Of every row.
  int64_t not_finite = 0;  // Rows that have a NaN or an infinity.
  int64_t not_finite_row = INT64_MAX;
  double largest = 0;  // Magnitude, in the other rows. 0 for integer types.
  int64_t largest_row = 0;

  // Of a sample.
  double zero_share = 0;
  int64_t zero_row = INT64_MAX;
  double median_norm = 0;  // Of the rows that are finite and not zero.
  int64_t median_row = 0;
};

// Takes a Survey for a small part of what writing the rows costs. One pass over
// the bits finds the largest value, which is a NaN or an infinity if any is.
// Only a few thousand rows are converted to take their norms. Not thread-safe.
class Surveyor {
 public:
  Surveyor(RowFormat format, int64_t rows);

  // `bytes` has those rows as they are stored. Give each row once.
  void Add(std::span<const int64_t> rows, const std::byte* bytes);

  Survey Finish();

 private:
  void Sample(int64_t row, const std::byte* bytes);

  RowFormat format_;
  uint64_t sampled_below_;
  Survey survey_;
  int64_t sampled_ = 0;
  int64_t zeros_ = 0;
  std::vector<std::pair<double, int64_t>> norms_;  // With their rows.
  std::vector<double> values_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_SURVEY_H_
