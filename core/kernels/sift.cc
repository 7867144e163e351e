#include "core/kernels/sift.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <memory>

#include "core/kernels/kernels.h"
#include "core/kernels/portable.h"
#include "core/kernels/prefetcher.h"
#include "core/kernels/scalar.h"
#include "core/kernels/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/sift.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "core/kernels/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace rowcall::kernels::HWY_NAMESPACE {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128

using portable::Sift;

#else
namespace {

// A vector's worth of rows, whose scores are found together.
template <class Row, class D>
class RowGroup {
 public:
  static constexpr size_t kRows = hn::MaxLanes(D());

  RowGroup(const RowAddress* rows, size_t width) : rows_(rows), width_(width) {}

  // In each row's lane, its dot product with `vector`.
  HWY_NOINLINE hn::Vec<D> Dots(const float* vector) const {
    return Sum<false, kRows>(rows_, vector);
  }

  // What turns a row's dot product with a unit vector into their cosine.
  HWY_INLINE hn::Vec<D> InverseNorms() const {
    const D d;
    const auto squares = Sum<true, kRows>(rows_, nullptr);
    const auto inverses = hn::Div(hn::Set(d, 1), hn::Sqrt(squares));
    const auto sound = hn::And(hn::IsFinite(squares),
                               hn::Gt(squares, hn::Set(d, kLeastSquares)));
    if (HWY_LIKELY(hn::AllTrue(d, sound))) return inverses;
    std::array<float, kRows> values;
    hn::StoreU(hn::IfThenElseZero(sound, inverses), d, values.data());
    for (size_t i = 0; i < kRows; ++i) {
      if (values[i] == 0) values[i] = ExactInverseNorm(rows_[i]);
    }
    return hn::LoadU(d, values.data());
  }

 private:
  // Below this, some of a row's squares may have been lost to underflow.
  static constexpr float kLeastSquares = 1e-30F;

  // Adds neighbouring lanes: those of `a` in the lower half, and `b` above.
  static HWY_INLINE hn::Vec<D> Fold(hn::Vec<D> a, hn::Vec<D> b) {
    return hn::Add(hn::ConcatEven(D(), b, a), hn::ConcatOdd(D(), b, a));
  }

  // Each of kCount rows gets an equal share of the lanes, for its partial sums.
  template <bool kSquares, size_t kCount>
  HWY_INLINE hn::Vec<D> Sum(const RowAddress* at, const float* vector) const {
    if constexpr (kCount > 4) {
      const auto first = Sum<kSquares, kCount / 2>(at, vector);
      return Fold(first, Sum<kSquares, kCount / 2>(at + kCount / 2, vector));
    } else {
      const D d;
      const Row rows[4] = {
          {at[0], width_}, {at[1], width_}, {at[2], width_}, {at[3], width_}};
      hn::Vec<D> sums[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
      const auto add = [&](size_t from, auto keep) HWY_ATTR {
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; ++i) {
          const auto v = keep(rows[i].Load(d, from));
          sums[i] = hn::MulAdd(
              v, kSquares ? v : keep(hn::LoadU(d, vector + from)), sums[i]);
        }
      };
      size_t from = 0;
      for (; from + kRows <= width_; from += kRows) {
        add(from, [](hn::Vec<D> v) HWY_ATTR { return v; });
      }
      if (from < width_) {
        const auto repeated = hn::FirstN(d, from + kRows - width_);
        add(width_ - kRows, [&](hn::Vec<D> v) HWY_ATTR {
          return hn::IfThenZeroElse(repeated, v);
        });
      }
      return Fold(Fold(sums[0], sums[1]), Fold(sums[2], sums[3]));
    }
  }

  HWY_NOINLINE float ExactInverseNorm(RowAddress address) const {
    const Row row(address, width_);
    double squares = 0;
    for (size_t from = 0; from < width_; from += kRows) {
      const size_t start = std::min(from, width_ - kRows);
      std::array<float, kRows> values;
      hn::StoreU(row.Load(D(), start), D(), values.data());
      for (const double value : std::span(values).subspan(from - start)) {
        squares += value * value;
      }
    }
    if (squares == 0) return 0;
    return static_cast<float>(std::min<double>(
        1 / std::sqrt(squares), std::numeric_limits<float>::max()));
  }

  const RowAddress* rows_;
  size_t width_;
};

// Calls `hit(lane, score)` for those of the first `count` lanes that pass.
template <class D, class F>
HWY_INLINE void ForEachHit(D d, hn::Vec<D> scores, hn::Vec<D> floors,
                           size_t count, F hit) {
  if (HWY_LIKELY(hn::AllTrue(d, hn::Lt(scores, floors)))) return;
  std::array<float, hn::MaxLanes(D())> values;
  std::array<float, hn::MaxLanes(D())> least;
  hn::StoreU(scores, d, values.data());
  hn::StoreU(floors, d, least.data());
  for (size_t lane = 0; lane < std::min(count, values.size()); ++lane) {
    if (!(values[lane] < least[lane])) hit(lane, values[lane]);
  }
}

Hit MakeHit(float score, size_t row, size_t vector) {
  return {score, static_cast<uint32_t>(row), static_cast<uint32_t>(vector)};
}

// With `norms`, it writes only the rows' InverseNorms().
template <class Row, class D>
Hit* SiftFew(D d, std::span<const RowAddress> rows, const RowFormat& format,
             const Probes& probes, std::span<const double> floors, float* norms,
             Hit* out) {
  constexpr size_t kRows = RowGroup<Row, D>::kRows;
  const ScanPrefetcher walk(rows, format);
  std::array<RowAddress, kRows> padded;
  for (size_t first = 0; first < rows.size(); first += kRows) {
    const size_t count = std::min(rows.size() - first, kRows);
    walk.Visit(first, count);
    if (count < kRows) {
      padded.fill(rows.back());
      std::copy_n(&rows[first], count, padded.begin());
    }
    const RowGroup<Row, D> group(count < kRows ? padded.data() : &rows[first],
                                 format.width);
    const auto factors = probes.cosine ? group.InverseNorms() : hn::Set(d, 1);
    if (norms != nullptr) {
      hn::StoreU(factors, d, norms + first);
      continue;
    }
    for (size_t vector = 0; vector < probes.count; ++vector) {
      const auto dots = group.Dots(&probes.arranged[vector * format.width]);
      ForEachHit(d, hn::Mul(dots, factors),
                 hn::Set(d, static_cast<float>(floors[vector])), count,
                 [&](size_t lane, float score) {
                   *out++ = MakeHit(score, first + lane, vector);
                 });
    }
  }
  return out;
}

// Scores float32 rows against the two vectors' worth of probes from `first` on.
// `walk` has the rows. Their sums take most of the registers.
Hit* SiftMany(const Prefetcher& walk, size_t rows, size_t width,
              const float* norms, const Probes& probes, size_t first,
              std::span<const double> floors, Hit* out) {
  constexpr size_t kRows = HWY_TARGET == HWY_AVX2 ? 6 : 8;
  const Wide d;
  const size_t count = std::min(2 * kWide, probes.count - first);
  std::array<float, 2 * kWide> least;
  least.fill(std::numeric_limits<float>::infinity());
  std::copy_n(&floors[first], count, least.begin());
  const size_t place = first % Probes::kGroup;
  const float* const values = &probes.arranged[(first - place) * width + place];

  for (size_t row = 0; row < rows; row += kRows) {
    std::array<RowAddress, kRows> at;
    hn::Vec<Wide> sums[kRows][2];
#pragma GCC unroll 8
    for (size_t i = 0; i < kRows; ++i) {
      at[i] = row + i < rows ? walk.Visit(row + i) : at[0];
      sums[i][0] = sums[i][1] = hn::Zero(d);
    }
    for (size_t column = 0; column < width; ++column) {
      const auto low = hn::LoadU(d, values + column * Probes::kGroup);
      const auto high = hn::LoadU(d, values + column * Probes::kGroup + kWide);
#pragma GCC unroll 8
      for (size_t i = 0; i < kRows; ++i) {
        const auto value = hn::Set(d, Read<float>(at[i], column));
        sums[i][0] = hn::MulAdd(value, low, sums[i][0]);
        sums[i][1] = hn::MulAdd(value, high, sums[i][1]);
      }
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < 2 * kRows; ++i) {
      const size_t own = row + i / 2;
      const size_t from = i % 2 * kWide;
      if (own >= rows || from >= count) continue;
      auto scores = sums[i / 2][i % 2];
      if (norms != nullptr) scores = hn::Mul(scores, hn::Set(d, norms[own]));
      ForEachHit(d, scores, hn::LoadU(d, &least[from]), count - from,
                 [&](size_t lane, float score) {
                   *out++ = MakeHit(score, own, first + from + lane);
                 });
    }
  }
  return out;
}

size_t Sift(std::span<const RowAddress> rows, const RowFormat& format,
            const Probes& probes, std::span<const double> floors, Hit* out) {
  if (format.dtype == DType::kFloat64 || format.width < kNarrow) {
    return portable::Sift(rows, format, probes, floors, out);
  }
  const bool many = probes.count >= Probes::kMany;
  std::vector<float> norms(many && probes.cosine ? rows.size() + kWide : 0);
  float* const factors = norms.empty() ? nullptr : norms.data();
  Hit* end = out;
  if (!many || probes.cosine) {
    WithTypes(RowSlice::Whole(format), [&]<class Row, class D>(D d) HWY_ATTR {
      end = SiftFew<Row>(d, rows, format, probes, floors, factors, out);
    });
  }
  if (!many) return end - out;

  // Other types are widened once, and not once for each group of vectors.
  const RowFormat wide = {.width = format.width};
  std::unique_ptr<std::byte[]> widened;
  std::vector<RowAddress> addresses;
  if (format.dtype != wide.dtype || format.quantization != wide.quantization) {
    widened.reset(new std::byte[rows.size() * wide.bytes()]);
    kernels::Convert({rows, RowSlice::Whole(format)}, wide.dtype,
                     widened.get());
    for (size_t i = 0; i < rows.size(); ++i) {
      addresses.push_back(&widened[i * wide.bytes()]);
    }
    rows = addresses;
  }
  for (size_t first = 0; first < probes.count; first += 2 * kWide) {
    end = SiftMany({rows, wide, 0, wide.width}, rows.size(), wide.width,
                   factors, probes, first, floors, end);
  }
  return end - out;
}

}  // namespace
#endif
}  // namespace rowcall::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowcall::kernels {

HWY_EXPORT(Sift);

size_t Sift(std::span<const RowAddress> rows, const RowFormat& format,
            const Probes& probes, std::span<const double> floors, Hit* out) {
  return HWY_DYNAMIC_DISPATCH(Sift)(rows, format, probes, floors, out);
}

Probes::Probes(std::span<const float> given, size_t width, bool cosine)
    : given(given), count(given.size() / width), cosine(cosine) {
  const size_t group = count < kMany ? 1 : kGroup;
  arranged.resize((count + group - 1) / group * group * width);
  for (size_t i = 0; i < count; ++i) {
    const std::span<const float> vector = given.subspan(i * width, width);
    double squares = 0;
    for (const double value : vector) squares += value * value;
    const double factor = cosine && squares != 0 ? 1 / std::sqrt(squares) : 1;
    for (size_t column = 0; column < width; ++column) {
      arranged[(i / group * width + column) * group + i % group] =
          static_cast<float>(vector[column] * factor);
    }
  }
}

}  // namespace rowcall::kernels
#endif  // HWY_ONCE
