#ifndef ROWCALL_CORE_KERNELS_PREFETCHER_H_
#define ROWCALL_CORE_KERNELS_PREFETCHER_H_

#include <algorithm>
#include <cstddef>
#include <span>

#include "core/kernels/row_format.h"

namespace rowcall::kernels {

// Walks a list of rows, asking for each one's bytes well before they are read.
// The CPU cannot guess scattered addresses, and its own look-ahead covers too
// few rows to keep memory busy.
class Prefetcher {
 public:
  // Fetches the part of each row that holds values [begin, end).
  Prefetcher(std::span<const RowAddress> rows, const RowFormat& format,
             size_t begin, size_t end)
      : rows_(rows),
        first_(Offset(format, begin)),
        end_(std::min(Offset(format, end), first_ + kMaxBytes)),
        // A packed row is no use without the scale and bias that end it.
        last_(format.quantization == Quantization::kNone ? end_ - 1
                                                         : format.bytes() - 1),
        distance_(kLinesAhead / ((end_ - first_ - 1) / kLine + 1)) {
    for (size_t i = 0; i < distance_; ++i) Fetch(i);
  }

  // Row `i`. Call it for each row in turn.
  [[gnu::always_inline]] RowAddress Visit(size_t i) const {
    Fetch(i + distance_);
    return rows_[i];
  }

 private:
  static constexpr size_t kLine = 64;
  static constexpr size_t kLinesAhead = 64;
  // The hardware follows a longer row by itself.
  static constexpr size_t kMaxBytes = 1024;

  static size_t Offset(const RowFormat& format, size_t value) {
    if (format.quantization == Quantization::kQ8) return value;
    if (format.quantization == Quantization::kQ4) return value / 2;
    return value * SizeOf(format.dtype);
  }

  // GCC drops calls to a function that only prefetches unless it is inlined.
  [[gnu::always_inline]] void Fetch(size_t i) const {
    if (i >= rows_.size() || rows_[i] == nullptr) return;
    for (size_t at = first_; at < end_; at += kLine) {
      __builtin_prefetch(rows_[i] + at);
    }
    __builtin_prefetch(rows_[i] + last_);
  }

  std::span<const RowAddress> rows_;
  size_t first_;
  size_t end_;
  size_t last_;
  size_t distance_;
};

}  // namespace rowcall::kernels

#endif  // ROWCALL_CORE_KERNELS_PREFETCHER_H_
