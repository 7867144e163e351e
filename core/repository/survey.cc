#include "core/repository/survey.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/kernels/kernels.h"
#include "core/kernels/scalar.h"

namespace rowcall {
namespace {

constexpr int64_t kSampledRows = 4096;
// Multiples of it are spread evenly, and fall in with no pattern of the rows.
constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

// Without their sign, floats are ordered as their bits are, with NaN highest.
template <typename Bits>
Bits LargestBits(const std::byte* values, size_t count) {
  Bits largest = 0;
  for (size_t i = 0; i < count; ++i) {
    const auto bits = kernels::Read<Bits>(values + i * sizeof(Bits));
    largest = std::max<Bits>(largest, bits & std::numeric_limits<Bits>::max());
  }
  return largest;
}

// A quantised row's values lie between those of its lowest and highest code.
double LargestPacked(const RowFormat& format, const std::byte* rows,
                     size_t count) {
  const bool q8 = format.quantization == Quantization::kQ8;
  const auto before = [q8](const std::byte* end, ptrdiff_t back) -> double {
    return q8 ? kernels::Read<float>(end - 4 * back)
              : kernels::FromFloat16(kernels::Read<uint16_t>(end - 2 * back));
  };
  double largest = 0;
  for (size_t i = 1; i <= count; ++i) {
    const std::byte* end = rows + i * format.bytes();
    const double low = before(end, 1);
    const double high = low + before(end, 2) * (q8 ? 255 : 15);
    if (!std::isfinite(high)) return std::abs(high);
    largest = std::max({largest, std::abs(low), std::abs(high)});
  }
  return largest;
}

double LargestIn(const RowFormat& format, const std::byte* rows, size_t count) {
  if (format.quantization != Quantization::kNone) {
    return LargestPacked(format, rows, count);
  }
  count *= format.width;
  switch (format.dtype) {
    case DType::kFloat16:
      return kernels::FromFloat16(LargestBits<int16_t>(rows, count));
    case DType::kBFloat16:
      return kernels::FromBFloat16(LargestBits<int16_t>(rows, count));
    case DType::kFloat32:
      return std::bit_cast<float>(LargestBits<int32_t>(rows, count));
    case DType::kFloat64:
      return std::bit_cast<double>(LargestBits<int64_t>(rows, count));
    default:
      return 0;
  }
}

}  // namespace

Surveyor::Surveyor(RowFormat format, int64_t rows)
    : format_(format),
      sampled_below_(UINT64_MAX / (rows / kSampledRows + 1)),
      values_(format.width) {}

void Surveyor::Add(std::span<const int64_t> rows, const std::byte* bytes) {
  const size_t row_bytes = format_.bytes();
  survey_.rows += std::ssize(rows);
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] * kGoldenRatio <= sampled_below_) {
      Sample(rows[i], bytes + i * row_bytes);
    }
  }
  if (LargestIn(format_, bytes, rows.size()) <= survey_.largest) return;
  for (size_t i = 0; i < rows.size(); ++i) {
    const double largest = LargestIn(format_, bytes + i * row_bytes, 1);
    if (!std::isfinite(largest)) {
      ++survey_.not_finite;
      survey_.not_finite_row = std::min(survey_.not_finite_row, rows[i]);
    } else if (largest > survey_.largest) {
      survey_.largest = largest;
      survey_.largest_row = rows[i];
    }
  }
}

void Surveyor::Sample(int64_t row, const std::byte* bytes) {
  kernels::Convert({{&bytes, 1}, RowSlice::Whole(format_)}, DType::kFloat64,
                   reinterpret_cast<std::byte*>(values_.data()));
  double squares = 0;
  for (const double value : values_) squares += value * value;
  ++sampled_;
  if (squares == 0) {
    ++zeros_;
    survey_.zero_row = std::min(survey_.zero_row, row);
  } else if (std::isfinite(squares)) {
    norms_.emplace_back(std::sqrt(squares), row);
  }
}

Survey Surveyor::Finish() {
  survey_.zero_share = static_cast<double>(zeros_) /
                       static_cast<double>(std::max<int64_t>(sampled_, 1));
  if (!norms_.empty()) {
    const auto middle = norms_.begin() + std::ssize(norms_) / 2;
    std::ranges::nth_element(norms_, middle);
    survey_.median_norm = middle->first;
    survey_.median_row = middle->second;
  }
  return survey_;
}

}  // namespace rowcall
