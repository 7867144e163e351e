// No loop here has a scalar tail. Where the vectors do not divide a range, the
// last one starts early and overlaps the one before it.

#include "core/kernels/kernels.h"

#include <cmath>
#include <cstring>
#include <vector>

#include "core/kernels/portable.h"
#include "core/kernels/prefetcher.h"
#include "core/kernels/scalar.h"
#include "core/kernels/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "core/kernels/lanes-inl.h"
#include "core/kernels/pool-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace rowcall::kernels::HWY_NAMESPACE {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128

using portable::Combine;
using portable::Convert;
using portable::Gather;
using portable::Pool;
using portable::Score;

#else
namespace {

bool Vectorizable(const Rows& rows) {
  const RowSlice& slice = rows.slice;
  const DType dtype = slice.format.dtype;
  const bool splits_bytes = slice.format.quantization == Quantization::kQ4 &&
                            (slice.period | slice.first | slice.count) % 2 != 0;
  return IsFloating(dtype) && dtype != DType::kFloat64 &&
         slice.count >= kNarrow && slice.width() > 0 && !splits_bytes &&
         (rows.clip.max_norm == 0 || rows.clip.norm_type == 2);
}

HWY_INLINE Prefetcher Walk(std::span<const RowAddress> addresses,
                           const RowSlice& slice) {
  const size_t end = slice.format.width - slice.period + slice.first;
  return {addresses, slice.format, slice.first, end + slice.count};
}

// Calls `f(from, to, repeated)` for each vector of the slice: its positions in
// the row and in the slice, and how many of its first lanes the previous call
// also had.
template <class D, class F>
HWY_INLINE void ForEachVector(D d, const RowSlice& slice, F f) {
  const size_t lanes = hn::Lanes(d);
  for (size_t from = slice.first, to = 0; from < slice.format.width;
       from += slice.period, to += slice.count) {
    size_t i = 0;
    for (; i + lanes <= slice.count; i += lanes) f(from + i, to + i, 0);
    const size_t last = slice.count - lanes;
    if (i < slice.count) f(from + last, to + last, i - last);
  }
}

template <class D>
HWY_INLINE hn::Vec<D> ZeroFirst(D d, size_t lanes, hn::Vec<D> v) {
  return lanes == 0 ? v : hn::IfThenZeroElse(hn::FirstN(d, lanes), v);
}

template <class D>
HWY_INLINE hn::TFromD<D> Total(D d, hn::Vec<D> v) {
  return hn::GetLane(hn::SumOfLanes(d, v));
}

// What clipping multiplies each row by; empty if it is off. Squares are summed
// as float64, where they cannot overflow.
std::vector<float> ClipFactors(const Rows& rows) {
  if (rows.clip.max_norm == 0) return {};
  std::vector<float> factors(rows.addresses.size(), 1);
  WithTypes(rows.slice, [&]<class Row, class D>(D d) HWY_ATTR {
    const hn::Repartition<double, D> dd;
    const hn::Half<D> half;
    const Prefetcher walk = Walk(rows.addresses, rows.slice);
    for (size_t i = 0; i < factors.size(); ++i) {
      const RowAddress address = walk.Visit(i);
      if (address == nullptr) continue;
      const Row row(address, rows.slice.format.width);
      auto sum = hn::Zero(dd);
      ForEachVector(
          d, rows.slice, [&](size_t from, size_t, size_t repeated) HWY_ATTR {
            const auto v = ZeroFirst(d, repeated, row.Load(d, from));
            const auto low = hn::PromoteTo(dd, hn::LowerHalf(half, v));
            const auto high = hn::PromoteTo(dd, hn::UpperHalf(half, v));
            sum = hn::Add(sum, hn::MulAdd(low, low, hn::Mul(high, high)));
          });
      const double norm = std::sqrt(Total(dd, sum));
      if (norm > rows.clip.max_norm) {
        factors[i] = static_cast<float>(rows.clip.max_norm / norm);
      }
    }
  });
  return factors;
}

template <class D, class Walker>
HWY_INLINE void GatherWith(D d, std::span<const RowAddress> addresses,
                           const Walker walk, size_t first, size_t bytes,
                           std::byte* out) {
  constexpr size_t kStep = hn::MaxLanes(D()) * sizeof(float);
  const size_t last = bytes - kStep;
  for (size_t i = 0; i < addresses.size(); ++i, out += bytes) {
    const RowAddress row = walk.Visit(i);
    if (HWY_UNLIKELY(row == nullptr)) {
      std::memset(out, 0, bytes);
      continue;
    }
#pragma GCC unroll 8
    for (size_t at = 0; at < last; at += kStep) {
      StoreAt(LoadAt(d, row + first + at), d, out + at);
    }
    StoreAt(LoadAt(d, row + first + last), d, out + last);
  }
}

template <size_t kBytes>
void GatherFixed(std::span<const RowAddress> addresses, std::byte* out) {
  GatherWith(Wide(), addresses, FixedPrefetcher<kBytes>(addresses), 0, kBytes,
             out);
}

void Gather(std::span<const RowAddress> addresses, const RowSlice& slice,
            std::byte* out) {
  const RowFormat& format = slice.format;
  const bool whole =
      slice.whole() || format.quantization != Quantization::kNone;
  const size_t bytes = slice.Gathered().format.bytes();
  if (bytes < kNarrow * 4 || (!whole && slice.period != format.width)) {
    return portable::Gather(addresses, slice, out);
  }
  if (whole && bytes == 128) return GatherFixed<128>(addresses, out);
  if (whole && bytes == 256) return GatherFixed<256>(addresses, out);
  if (whole && bytes == 512) return GatherFixed<512>(addresses, out);
  const size_t first = whole ? 0 : slice.first * SizeOf(format.dtype);
  const Prefetcher walk =
      Walk(addresses, whole ? RowSlice::Whole(format) : slice);
  if (bytes >= kWide * 4) {
    GatherWith(Wide(), addresses, walk, first, bytes, out);
  } else {
    GatherWith(Narrow(), addresses, walk, first, bytes, out);
  }
}

void Convert(const Rows& rows, DType dtype, std::byte* out) {
  if (!Vectorizable(rows) || dtype == DType::kFloat64) {
    return portable::Convert(rows, dtype, out);
  }
  const std::vector<float> factors = ClipFactors(rows);
  WithTypes(rows.slice, [&]<class Row, class D>(D d) HWY_ATTR {
    // Copies, which the stores through `to` cannot alias.
    const RowSlice slice = rows.slice;
    const DType type = dtype;
    const size_t bytes = slice.width() * SizeOf(type);
    const Prefetcher walk = Walk(rows.addresses, slice);
    for (size_t i = 0; i < rows.addresses.size(); ++i) {
      const RowAddress address = walk.Visit(i);
      std::byte* const target = out + i * bytes;
      if (address == nullptr) {
        std::memset(target, 0, bytes);
        continue;
      }
      const Row row(address, slice.format.width);
      const auto factor = hn::Set(d, factors.empty() ? 1 : factors[i]);
      ForEachVector(d, slice, [&](size_t from, size_t to, size_t) HWY_ATTR {
        const auto v = hn::Mul(row.Load(d, from), factor);
        if (type == DType::kFloat32) return Float32Row::Store(v, d, target, to);
        if (type == DType::kFloat16) return Float16Row::Store(v, d, target, to);
        BFloat16Row::Store(v, d, target, to);
      });
    }
  });
}

void Pool(const Rows& rows, Reduction reduction,
          std::span<const uint32_t> lengths, std::span<const float> weights,
          std::byte* out) {
  if (!Vectorizable(rows)) {
    return portable::Pool(rows, reduction, lengths, weights, out);
  }
  std::vector<float> factors = ClipFactors(rows);
  if (!factors.empty()) {
    for (size_t i = 0; i < weights.size(); ++i) factors[i] *= weights[i];
    weights = factors;
  }
  WithTypes(rows.slice, [&]<class Row, class D>(D d) HWY_ATTR {
    PoolBags<Row>(d, rows, reduction, lengths, weights, out);
  });
}

void Score(const Rows& rows, bool cosine, std::span<const uint32_t> lengths,
           std::span<const float> vectors, std::byte* out) {
  if (!Vectorizable(rows)) {
    return portable::Score(rows, cosine, lengths, vectors, out);
  }
  // Clipping cannot change a cosine.
  const std::vector<float> factors =
      cosine ? std::vector<float>() : ClipFactors(rows);
  WithTypes(rows.slice, [&]<class Row, class D>(D d) HWY_ATTR {
    const RowSlice slice = rows.slice;
    const size_t width = slice.width();
    const Prefetcher walk = Walk(rows.addresses, slice);
    size_t i = 0;
    for (size_t run = 0; run < lengths.size(); ++run) {
      const std::span<const float> vector = vectors.subspan(run * width, width);
      double vector_squares = 0;
      if (cosine && lengths[run] > 0) {
        for (const double value : vector) vector_squares += value * value;
      }
      for (const size_t end = i + lengths[run]; i < end; ++i) {
        const RowAddress address = walk.Visit(i);
        if (address == nullptr) {
          Write(0.0F, out, i);
          continue;
        }
        const Row row(address, slice.format.width);
        auto products = hn::Zero(d);
        auto squares = hn::Zero(d);
        ForEachVector(
            d, slice, [&](size_t from, size_t to, size_t repeated) HWY_ATTR {
              const auto v = ZeroFirst(d, repeated, row.Load(d, from));
              const auto q = ZeroFirst(d, repeated, hn::LoadU(d, &vector[to]));
              products = hn::MulAdd(v, q, products);
              squares = hn::MulAdd(v, v, squares);
            });
        float score = Total(d, products);
        bool in_range = std::isfinite(score);
        if (cosine) {
          const float row_squares = Total(d, squares);
          in_range = std::isnormal(score) && std::isnormal(row_squares);
          score = static_cast<float>(score /
                                     std::sqrt(row_squares * vector_squares));
        } else if (!factors.empty()) {
          score *= factors[i];
        }
        Write(score, out, i);
        // The portable kernel sums as float64, and handles zero vectors.
        if (HWY_UNLIKELY(!in_range)) {
          const uint32_t one = 1;
          portable::Score({{&address, 1}, slice, rows.clip}, cosine, {&one, 1},
                          vector, out + i * sizeof(float));
        }
      }
    }
  });
}

void Combine(Reduction reduction, DType dtype, const std::byte* values,
             size_t count, std::byte* totals) {
  const Wide d;
  for (; dtype == DType::kFloat32 && count >= kWide; count -= kWide) {
    const auto total = LoadAt(d, totals);
    const auto value = LoadAt(d, values);
    StoreAt(reduction == Reduction::kSum ? hn::Add(total, value)
                                         : MaximumOf(d, total, value),
            d, totals);
    values += kWide * sizeof(float);
    totals += kWide * sizeof(float);
  }
  if (count > 0) portable::Combine(reduction, dtype, values, count, totals);
}

}  // namespace
#endif
}  // namespace rowcall::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowcall::kernels {

HWY_EXPORT(Gather);
HWY_EXPORT(Convert);
HWY_EXPORT(Pool);
HWY_EXPORT(Score);
HWY_EXPORT(Combine);

void Gather(std::span<const RowAddress> addresses, const RowSlice& slice,
            std::byte* out) {
  HWY_DYNAMIC_DISPATCH(Gather)(addresses, slice, out);
}

void Convert(const Rows& rows, DType dtype, std::byte* out) {
  const RowFormat& format = rows.slice.format;
  if (format.dtype == dtype && format.quantization == Quantization::kNone &&
      rows.clip.max_norm == 0) {
    return Gather(rows.addresses, rows.slice, out);
  }
  HWY_DYNAMIC_DISPATCH(Convert)(rows, dtype, out);
}

void Pool(const Rows& rows, Reduction reduction,
          std::span<const uint32_t> lengths, std::span<const float> weights,
          std::byte* out) {
  HWY_DYNAMIC_DISPATCH(Pool)(rows, reduction, lengths, weights, out);
}

void Score(const Rows& rows, bool cosine, std::span<const uint32_t> lengths,
           std::span<const float> vectors, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(Score)(rows, cosine, lengths, vectors, out);
}

void Combine(Reduction reduction, DType dtype, const std::byte* values,
             size_t count, std::byte* totals) {
  HWY_DYNAMIC_DISPATCH(Combine)(reduction, dtype, values, count, totals);
}

}  // namespace rowcall::kernels
#endif  // HWY_ONCE
