// The loops of Pool(). Like lanes-inl.h, this is included once for each
// instruction set.

#if defined(ROWCALL_CORE_KERNELS_POOL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWCALL_CORE_KERNELS_POOL_INL_H_
#undef ROWCALL_CORE_KERNELS_POOL_INL_H_
#else
#define ROWCALL_CORE_KERNELS_POOL_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "core/kernels/kernels.h"
#include "core/kernels/lanes-inl.h"
#include "core/kernels/prefetcher.h"

HWY_BEFORE_NAMESPACE();
namespace rowcall::kernels::HWY_NAMESPACE {
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128

// One sweep over some bags that pools values [begin, end) of their rows.
struct PoolPass {
  std::span<const RowAddress> addresses;
  RowFormat format;
  std::span<const uint32_t> lengths;
  std::span<const float> weights;
  size_t begin;
  size_t end;
  size_t fetch_end;  // May be past `end`, to serve the next passes too.
  std::byte* out;    // Where the first bag's value `begin` goes.
  size_t out_stride;
};

// The loops over `k` are unrolled so that a bag's totals stay in registers.
// kPlain promises no weights, and rows of exactly kVectors.
template <class Row, Reduction kReduction, size_t kVectors, bool kPlain,
          class D>
HWY_NOINLINE void PoolVectors(D d, const PoolPass pass) {
  constexpr bool kSum = kReduction == Reduction::kSum;
  size_t from[kVectors];
  for (size_t k = 0; k < kVectors; ++k) {
    from[k] = kPlain ? k * hn::Lanes(d)
                     : std::min(pass.begin + k * hn::Lanes(d),
                                pass.end - hn::Lanes(d));
  }
  const auto walk = [&] {
    if constexpr (kPlain) {
      return FixedPrefetcher<Row::BytesOf(kVectors * kWide)>(pass.addresses);
    } else {
      return Prefetcher(pass.addresses, pass.format, pass.begin,
                        pass.fetch_end);
    }
  }();
  std::byte* out = pass.out;
  size_t i = 0;
  for (const uint32_t length : pass.lengths) {
    hn::Vec<D> totals[kVectors];
#pragma GCC unroll 8
    for (size_t k = 0; k < kVectors; ++k) {
      totals[k] =
          hn::Set(d, kSum ? 0 : -std::numeric_limits<float>::infinity());
    }
    for (const size_t end = i + length; i < end; ++i) {
      const RowAddress address = walk.Visit(i);
      if (HWY_UNLIKELY(address == nullptr)) continue;
      const Row row(address, kPlain ? kVectors * kWide : pass.format.width);
      const auto weight =
          hn::Set(d, kPlain || pass.weights.empty() ? 1 : pass.weights[i]);
#pragma GCC unroll 8
      for (size_t k = 0; k < kVectors; ++k) {
        const auto v = row.Load(d, from[k]);
        if constexpr (kSum) {
          totals[k] = hn::MulAdd(v, weight, totals[k]);
        } else {
          totals[k] = MaximumOf(d, totals[k], hn::Mul(v, weight));
        }
      }
    }
#pragma GCC unroll 8
    for (size_t k = 0; k < kVectors; ++k) {
      Float32Row::Store(totals[k], d, out, from[k] - pass.begin);
    }
    out += pass.out_stride;
  }
}

// The most values of a row that one pass takes.
template <class D>
size_t PassWidth(D d, Reduction reduction) {
  return (reduction == Reduction::kSum ? 8 : 4) * hn::Lanes(d);
}

template <class Row, size_t kVectors, class D>
void RunSum(D d, const PoolPass& pass) {
  if constexpr (hn::MaxLanes(D()) == kWide) {
    if (pass.weights.empty() && pass.format.width == kVectors * kWide &&
        pass.end - pass.begin == pass.format.width) {
      return PoolVectors<Row, Reduction::kSum, kVectors, true>(d, pass);
    }
  }
  PoolVectors<Row, Reduction::kSum, kVectors, false>(d, pass);
}

template <class Row, class D>
void RunPass(D d, Reduction reduction, const PoolPass& pass) {
  const size_t vectors = hwy::DivCeil(pass.end - pass.begin, hn::Lanes(d));
  if (reduction == Reduction::kMax) {
    return PoolVectors<Row, Reduction::kMax, 4, false>(d, pass);
  }
  if constexpr (hn::MaxLanes(D()) == kWide) {
    if (vectors > 4) return RunSum<Row, 8>(d, pass);
    if (vectors <= 2) return RunSum<Row, 2>(d, pass);
  }
  RunSum<Row, 4>(d, pass);
}

// Pools bags in as many passes as their width takes.
template <class Row, class D>
void PoolGroup(D d, const Rows& rows, Reduction reduction,
               std::span<const uint32_t> lengths,
               std::span<const float> weights, std::byte* out) {
  const RowSlice& slice = rows.slice;
  const size_t step = PassWidth(d, reduction);
  for (size_t from = slice.first, to = 0; from < slice.format.width;
       from += slice.period, to += slice.count) {
    for (size_t i = 0; i < slice.count; i += step) {
      const size_t begin = std::min(i, slice.count - hn::Lanes(d));
      const size_t end = std::min(i + step, slice.count);
      RunPass<Row>(d, reduction,
                   {.addresses = rows.addresses,
                    .format = slice.format,
                    .lengths = lengths,
                    .weights = weights,
                    .begin = from + begin,
                    .end = from + end,
                    .fetch_end = from + (i == 0 ? slice.count : end),
                    .out = out + (to + begin) * sizeof(float),
                    .out_stride = slice.width() * sizeof(float)});
    }
  }
}

// Takes a few bags at a time, so that only the first pass over a row misses the
// cache and the TLB.
template <class Row, class D>
void PoolBags(D d, const Rows& rows, Reduction reduction,
              std::span<const uint32_t> lengths, std::span<const float> weights,
              std::byte* out) {
  constexpr size_t kGroupRows = 512;
  const bool one_pass = rows.slice.width() <= PassWidth(d, reduction);
  for (size_t bag = 0, row = 0; bag < lengths.size();) {
    size_t bags = 0;
    size_t count = 0;
    while (bag + bags < lengths.size() && (one_pass || count < kGroupRows)) {
      count += lengths[bag + bags++];
    }
    PoolGroup<Row>(d, {rows.addresses.subspan(row, count), rows.slice},
                   reduction, lengths.subspan(bag, bags),
                   weights.empty() ? weights : weights.subspan(row, count),
                   out + bag * rows.slice.width() * sizeof(float));
    bag += bags;
    row += count;
  }
}

#endif
}  // namespace rowcall::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // ROWCALL_CORE_KERNELS_POOL_INL_H_
