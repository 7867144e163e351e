// Moves stored values to and from vectors of float32. The kernels include this
// once for each instruction set, so the guard toggles, as Highway's do.

#if defined(ROWCALL_CORE_KERNELS_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWCALL_CORE_KERNELS_LANES_INL_H_
#undef ROWCALL_CORE_KERNELS_LANES_INL_H_
#else
#define ROWCALL_CORE_KERNELS_LANES_INL_H_
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <limits>

#include "core/kernels/row_format.h"
#include "core/kernels/scalar.h"

HWY_BEFORE_NAMESPACE();
namespace rowcall::kernels::HWY_NAMESPACE {
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128

namespace hn = hwy::HWY_NAMESPACE;

// The two sizes of vector in use: the widest, and one for narrower rows.
using Wide = hn::ScalableTag<float>;
using Narrow = hn::FixedTag<float, 4>;
constexpr size_t kWide = hn::MaxLanes(Wide());
constexpr size_t kNarrow = hn::MaxLanes(Narrow());

// Loads and stores go through bytes because rows may have any alignment.
template <class D>
HWY_INLINE hn::Vec<D> LoadAt(D d, const std::byte* at) {
  const hn::Repartition<uint8_t, D> bytes;
  return hn::BitCast(d, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(at)));
}

template <class D>
HWY_INLINE void StoreAt(hn::Vec<D> v, D /*d*/, std::byte* at) {
  const hn::Repartition<uint8_t, D> bytes;
  hn::StoreU(hn::BitCast(bytes, v), bytes, reinterpret_cast<uint8_t*>(at));
}

// Each format's Load() and Store() handle a vector of values from the `i`th on.

struct Float32Row {
  static constexpr size_t BytesOf(size_t width) { return 4 * width; }

  HWY_INLINE Float32Row(RowAddress row, size_t /*width*/) : row(row) {}

  template <class D>
  HWY_INLINE hn::Vec<D> Load(D d, size_t i) const {
    return LoadAt(d, row + i * 4);
  }

  template <class D>
  static HWY_INLINE void Store(hn::Vec<D> v, D d, std::byte* out, size_t i) {
    StoreAt(v, d, out + i * 4);
  }

  RowAddress row;
};

// Every instruction set that gets here converts float16 in hardware. Highway's
// emulation for the others mishandles infinities, NaN and rounding.
struct Float16Row {
  static constexpr size_t BytesOf(size_t width) { return 2 * width; }

  HWY_INLINE Float16Row(RowAddress row, size_t /*width*/) : row(row) {}

  template <class D>
  HWY_INLINE hn::Vec<D> Load(D d, size_t i) const {
    const hn::Rebind<hwy::float16_t, D> halves;
    return hn::PromoteTo(d, LoadAt(halves, row + i * 2));
  }

  template <class D>
  static HWY_INLINE void Store(hn::Vec<D> v, D /*d*/, std::byte* out,
                               size_t i) {
    const hn::Rebind<hwy::float16_t, D> halves;
    StoreAt(hn::DemoteTo(halves, v), halves, out + i * 2);
  }

  RowAddress row;
};

struct BFloat16Row {
  static constexpr size_t BytesOf(size_t width) { return 2 * width; }

  HWY_INLINE BFloat16Row(RowAddress row, size_t /*width*/) : row(row) {}

  template <class D>
  HWY_INLINE hn::Vec<D> Load(D d, size_t i) const {
    const auto halves = LoadAt(hn::Rebind<uint16_t, D>(), row + i * 2);
    const auto words = hn::PromoteTo(hn::RebindToUnsigned<D>(), halves);
    return hn::BitCast(d, hn::ShiftLeft<16>(words));
  }

  // Rounds by hand: Highway's own demotion truncates in some releases.
  template <class D>
  static HWY_INLINE void Store(hn::Vec<D> v, D /*d*/, std::byte* out,
                               size_t i) {
    const hn::RebindToUnsigned<D> du;
    const hn::Rebind<uint16_t, D> halves;
    const auto bits = hn::BitCast(du, v);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
    const auto rounded = hn::IfThenElse(
        hn::RebindMask(du, hn::IsNaN(v)), hn::Or(bits, hn::Set(du, 0x00400000)),
        hn::Add(bits, hn::Add(odd, hn::Set(du, 0x7FFF))));
    const auto top =
        hn::BitCast(hn::RebindToSigned<D>(), hn::ShiftRight<16>(rounded));
    StoreAt(hn::DemoteTo(halves, top), halves, out + i * 2);
  }

  RowAddress row;
};

struct Q8Row {
  static constexpr size_t BytesOf(size_t width) { return width + 8; }

  HWY_INLINE Q8Row(RowAddress row, size_t width)
      : row(row),
        scale(Read<float>(row + width, 0)),
        bias(Read<float>(row + width, 1)) {}

  template <class D>
  HWY_INLINE hn::Vec<D> Load(D d, size_t i) const {
    const auto codes = hn::PromoteTo(hn::RebindToSigned<D>(),
                                     LoadAt(hn::Rebind<uint8_t, D>(), row + i));
    return hn::MulAdd(hn::ConvertTo(d, codes), hn::Set(d, scale),
                      hn::Set(d, bias));
  }

  RowAddress row;
  float scale;
  float bias;
};

// Each lane takes the byte that holds its code, and masks the other code out.
// A high nibble stays where it is, and has its scale divided by 16 instead,
// which is exact. So a vector costs one shuffle and no shift.
struct Q4Row {
  static constexpr size_t BytesOf(size_t width) { return width / 2 + 4; }

  HWY_INLINE Q4Row(RowAddress row, size_t width) : row(row) {
    const auto pair =
        Float16Row(row + width / 2, 2).Load(hn::FixedTag<float, 2>(), 0);
    scale = hn::GetLane(pair);
    bias = hn::ExtractLane(pair, 1);
  }

  // `i` is even.
  template <class D>
  HWY_INLINE hn::Vec<D> Load(D d, size_t i) const {
    using Word = hwy::UnsignedFromSize<hn::MaxLanes(D()) / 2>;
    const hn::RebindToSigned<D> di;
    const auto bytes = hn::BitCast(
        di, hn::Set(hn::Repartition<Word, D>(), Read<Word>(row + i / 2, 0)));
    const auto codes =
        hn::And(hn::TableLookupBytes(bytes, hn::ShiftRight<1>(hn::Iota(di, 0))),
                hn::OddEven(hn::Set(di, 0xF0), hn::Set(di, 0x0F)));
    const auto scales = hn::Mul(
        hn::Set(d, scale), hn::OddEven(hn::Set(d, 1.0F / 16), hn::Set(d, 1)));
    return hn::MulAdd(hn::ConvertTo(d, codes), scales, hn::Set(d, bias));
  }

  RowAddress row;
  float scale;
  float bias;
};

// Calls `f<Row>(d)` with the slice's row type and the widest vector that fits.
template <class F>
void WithTypes(const RowSlice& slice, F f) {
  const auto with_row = [&]<class Row>() HWY_ATTR {
    if (slice.count >= kWide) return f.template operator()<Row>(Wide());
    f.template operator()<Row>(Narrow());
  };
  if (slice.format.quantization == Quantization::kQ8) {
    with_row.template operator()<Q8Row>();
  } else if (slice.format.quantization == Quantization::kQ4) {
    with_row.template operator()<Q4Row>();
  } else if (slice.format.dtype == DType::kFloat16) {
    with_row.template operator()<Float16Row>();
  } else if (slice.format.dtype == DType::kBFloat16) {
    with_row.template operator()<BFloat16Row>();
  } else {
    with_row.template operator()<Float32Row>();
  }
}

// Maximum() on every lane.
template <class D>
HWY_INLINE hn::Vec<D> MaximumOf(D d, hn::Vec<D> a, hn::Vec<D> b) {
  // Equal values differ at most in the sign of a zero, which And() clears.
  const auto larger =
      hn::IfThenElse(hn::Eq(a, b), hn::And(a, b), hn::Max(a, b));
  return hn::IfThenElse(hn::Or(hn::IsNaN(a), hn::IsNaN(b)),
                        hn::Set(d, std::numeric_limits<float>::quiet_NaN()),
                        larger);
}

#endif
}  // namespace rowcall::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // ROWCALL_CORE_KERNELS_LANES_INL_H_
