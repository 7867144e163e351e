#ifndef ROWCALL_CORE_KERNELS_PREFETCHER_H_
#define ROWCALL_CORE_KERNELS_PREFETCHER_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "core/kernels/row_format.h"

namespace rowcall::kernels {

inline constexpr size_t kLine = 64;

// How far ahead to fetch rows of that many cache lines.
constexpr size_t RowsAhead(size_t lines) {
  return std::min<size_t>(96 / lines, 48);
}

// Walks a list of rows, asking for each one's bytes well before they are read.
// The CPU cannot guess scattered addresses, and its own look-ahead covers too
// few rows to keep memory busy.
class Prefetcher {
 public:
  // Fetches the bytes of each row that hold values [begin, end).
  Prefetcher(std::span<const RowAddress> rows, const RowFormat& format,
             size_t begin, size_t end)
      : rows_(rows), first_(Offset(format, begin)) {
    const bool packed = format.quantization != Quantization::kNone;
    const size_t stop =
        std::min(Offset(format, end), first_ + kMaxLines * kLine);
    lines_ = (stop - first_ + kLine - 1) / kLine;
    distance_ = RowsAhead(lines_);

    // Rows that start within a line may reach into one more, and packed ones
    // need the scale and bias at their end. Asking twice for a line is costly,
    // so see from a few rows whether that is needed.
    const size_t last = (packed ? format.bytes() : stop) - 1;
    for (const RowAddress row : rows.first(std::min(rows.size(), kSample))) {
      const size_t skew = (reinterpret_cast<uintptr_t>(row) + first_) % kLine;
      if (last + skew >= first_ + lines_ * kLine) last_ = last;
    }
    for (size_t i = 0; i < std::min(distance_, rows.size()); ++i) Fetch(i);
  }

  // Row `i`. Call it for each row in turn.
  [[gnu::always_inline]] RowAddress Visit(size_t i) const {
    const size_t ahead = i + distance_;
    if (i % kBurst == 0 && first_ < kLine &&
        ahead + 2 * kBurst <= rows_.size()) {
      FindPages(ahead + kBurst);
    }
    if (ahead < rows_.size()) Fetch(ahead);
    return rows_[i];
  }

 private:
  static constexpr size_t kBurst = 8;
  static constexpr size_t kSample = 8;
  // The hardware follows a longer row by itself.
  static constexpr size_t kMaxLines = 8;

  static size_t Offset(const RowFormat& format, size_t value) {
    if (format.quantization == Quantization::kQ8) return value;
    if (format.quantization == Quantization::kQ4) return value / 2;
    return value * SizeOf(format.dtype);
  }

  // On some CPUs a prefetch that misses the TLB holds up the instructions
  // behind it, so page walks overlap only if they are asked for close together.
  // This fetches each row's start, so columns further in go without.
  [[gnu::always_inline]] void FindPages(size_t from) const {
#pragma GCC unroll 8
    for (size_t i = 0; i < kBurst; ++i) __builtin_prefetch(rows_[from + i]);
  }

  // GCC drops calls to a function that only prefetches unless it is inlined.
  [[gnu::always_inline]] void Fetch(size_t i) const {
    const RowAddress row = rows_[i];
    if (row == nullptr) [[unlikely]]
      return;
    RowAddress start = row + first_;
    asm("" : "+r"(start));  // Or GCC keeps each line's offset on the stack.
    // From one instruction that steps through a row, the CPU would learn a
    // stride and waste bandwidth on the lines after the row.
#pragma GCC unroll 8
    for (size_t line = 0; line < kMaxLines; ++line) {
      __builtin_prefetch(start + line * kLine);
      if (line + 1 == lines_) break;
    }
    if (last_ != 0) __builtin_prefetch(row + last_);
  }

  std::span<const RowAddress> rows_;
  size_t first_;
  size_t lines_;
  size_t last_ = 0;  // One more byte to fetch, unless 0.
  size_t distance_;
};

// A Prefetcher for a scan, whose rows mostly lie end to end. Those need only
// one instruction for each cache line.
class ScanPrefetcher {
 public:
  // There must be a row.
  ScanPrefetcher(std::span<const RowAddress> rows, const RowFormat& format)
      : start_(reinterpret_cast<uintptr_t>(rows.front())),
        bytes_(format.bytes()) {
    if (reinterpret_cast<uintptr_t>(rows.back()) !=
        start_ + (rows.size() - 1) * bytes_) {
      scattered_.emplace(rows, format, 0, format.width);
    }
  }

  // Call it before reading each run of rows in turn.
  [[gnu::always_inline]] void Visit(size_t first, size_t count) const {
    if (scattered_) {
      for (size_t i = first; i < first + count; ++i) scattered_->Visit(i);
      return;
    }
    const uintptr_t from = start_ + first * bytes_ + kBytesAhead;
    for (uintptr_t at = from; at < from + count * bytes_; at += kLine) {
      __builtin_prefetch(std::bit_cast<const void*>(at));
    }
  }

 private:
  static constexpr size_t kBytesAhead = 8192;

  uintptr_t start_;  // No pointer, as what lies ahead may be past the table.
  size_t bytes_;
  std::optional<Prefetcher> scattered_;
};

// A Prefetcher for whole rows of kBytes, in a table that starts on a cache
// line. It needs fewer instructions for each row, so more cache misses overlap.
template <size_t kBytes>
class FixedPrefetcher {
 public:
  explicit FixedPrefetcher(std::span<const RowAddress> rows) : rows_(rows) {
    for (size_t i = 0; i < std::min(kDistance, rows.size()); ++i) Fetch(i);
  }

  [[gnu::always_inline]] RowAddress Visit(size_t i) const {
    if (i + kDistance < rows_.size()) [[likely]]
      Fetch(i + kDistance);
    return rows_[i];
  }

 private:
  static constexpr size_t kLines = (kBytes + kLine - 1) / kLine;
  static constexpr size_t kDistance = RowsAhead(kLines);

  [[gnu::always_inline]] void Fetch(size_t i) const {
    const RowAddress row = rows_[i];
    if (row == nullptr) [[unlikely]]
      return;
#pragma GCC unroll 8
    for (size_t line = 0; line < kLines; ++line)
      __builtin_prefetch(row + line * kLine);
    // Rows of other sizes may start within a line, and reach into one more.
    if (!std::has_single_bit(kBytes)) __builtin_prefetch(row + kBytes - 1);
  }

  std::span<const RowAddress> rows_;
};

}  // namespace rowcall::kernels

#endif  // ROWCALL_CORE_KERNELS_PREFETCHER_H_
