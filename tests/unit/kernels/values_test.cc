// Results that can be worked out on paper.

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "core/kernels/kernels.h"
#include "core/kernels/scalar.h"
#include "gtest/gtest.h"
#include "tests/unit/kernels/on_each_target.h"

namespace rowcall::kernels {
namespace {

using Row = std::array<float, 4>;

template <typename Array>
std::byte* Bytes(Array& values) {
  return reinterpret_cast<std::byte*>(values.data());
}

template <typename To, typename From>
std::vector<To> Converted(std::vector<From> row, DType from, DType to) {
  std::vector<To> out(row.size());
  const RowAddress address = Bytes(row);
  Convert(
      {{&address, 1}, RowSlice::Whole({.dtype = from, .width = row.size()})},
      to, Bytes(out));
  return out;
}

class ValuesTest : public OnEachTarget {
 protected:
  Rows Of(std::vector<Row> rows, Clip clip = {}) {
    rows_ = std::move(rows);
    addresses_.clear();
    for (Row& row : rows_) addresses_.push_back(Bytes(row));
    return {addresses_, RowSlice::Whole({.width = 4}), clip};
  }

 private:
  std::vector<Row> rows_;
  std::vector<RowAddress> addresses_;
};
ROWCALL_TEST_ON_EACH_TARGET(ValuesTest);

TEST_P(ValuesTest, WidensEveryFloat16) {
  std::vector<uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  const auto wide = Converted<float>(all, DType::kFloat16, DType::kFloat32);
  for (const uint16_t bits : all) {
    const int exponent = (bits >> 10) & 31;
    const int fraction = bits & 1023;
    if (exponent == 31 && fraction != 0) {
      ASSERT_TRUE(std::isnan(wide[bits])) << bits;
      continue;
    }
    double expected = std::ldexp(1024 + fraction, exponent - 25);
    if (exponent == 0) expected = std::ldexp(fraction, -24);
    if (exponent == 31) expected = kInf;
    ASSERT_EQ(std::abs(wide[bits]), expected) << bits;
    ASSERT_EQ(std::signbit(wide[bits]), bits >= 0x8000) << bits;
  }
}

TEST_P(ValuesTest, RoundsToNearestEvenBetweenAllNeighbours) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    const auto widen = dtype == DType::kFloat16 ? FromFloat16 : FromBFloat16;
    std::vector<float> values = {kInf, -0.0F, 3.4e38F, 1e-45F};
    const uint16_t infinity = dtype == DType::kFloat16 ? 0x7C00 : 0x7F80;
    std::vector<uint16_t> expected = {infinity, 0x8000, infinity, 0};
    for (uint16_t low = 0; low < infinity; ++low) {
      const uint16_t high = low + 1;
      const float gap = high < infinity ? widen(high) - widen(low)
                                        : widen(low) - widen(low - 1);
      const float middle = widen(low) + gap / 2;
      values.insert(values.end(), {widen(low), std::nextafter(middle, 0.0F),
                                   middle, std::nextafter(middle, kInf)});
      expected.insert(expected.end(),
                      {low, low, low % 2 == 0 ? low : high, high});
    }
    EXPECT_TRUE(Converted<uint16_t>(values, DType::kFloat32, dtype) == expected)
        << Name(dtype);

    // Rounding up must not turn a NaN into a zero or an infinity.
    const std::vector nans = {kNaN, -kNaN, std::bit_cast<float>(0x7FFFFFFF),
                              std::bit_cast<float>(0x7F800001)};
    for (const auto bits : Converted<uint16_t>(nans, DType::kFloat32, dtype)) {
      EXPECT_TRUE(std::isnan(widen(bits))) << bits;
    }
  }
}

TEST_P(ValuesTest, RoundsWideTypesOnce) {
  EXPECT_EQ(Converted<uint16_t>(std::vector{1 + 0x1p-11 + 0x1p-40},
                                DType::kFloat64, DType::kFloat16)[0],
            0x3C01);
  EXPECT_EQ(Converted<float>(std::vector{(int64_t{1} << 60) + (1L << 36) + 1},
                             DType::kInt64, DType::kFloat32)[0],
            0x1p60F + 0x1p37F);
}

TEST_P(ValuesTest, SumsWithWeights) {
  std::array<Row, 3> out;
  Pool(Of({{1, 2, 3, 4}, {10, 20, 30, 40}, {5, 6, 7, 8}}), Reduction::kSum,
       std::vector<uint32_t>{2, 0, 1}, std::vector{2.0F, 0.5F, -1.0F},
       Bytes(out));
  EXPECT_EQ(out[0], (Row{7, 14, 21, 28}));
  EXPECT_EQ(out[1], (Row{0, 0, 0, 0}));
  EXPECT_EQ(out[2], (Row{-5, -6, -7, -8}));
}

TEST_P(ValuesTest, MaxIgnoresOrder) {
  const Row a = {-0.0F, -kNaN, -3, -0.0F};
  const Row b = {0, kInf, -2, -0.0F};
  using Bits = std::array<uint32_t, 4>;
  std::array<Bits, 3> out;
  Pool(Of({a, b, b, a}), Reduction::kMax, std::vector<uint32_t>{2, 2, 0}, {},
       Bytes(out));
  EXPECT_EQ(out[0], std::bit_cast<Bits>(Row{0, kNaN, -2, -0.0F}));
  EXPECT_EQ(out[1], out[0]);
  EXPECT_EQ(out[2], std::bit_cast<Bits>(Row{-kInf, -kInf, -kInf, -kInf}));
}

TEST_P(ValuesTest, ClipsByEachNorm) {
  const auto clipped = [&](Row row, Clip clip) {
    Row out;
    Convert(Of({row}, clip), DType::kFloat32, Bytes(out));
    return out;
  };
  const Row row = {6, 0, -8, 0};
  EXPECT_EQ(clipped(row, {10}), row);
  EXPECT_EQ(clipped(row, {5}), (Row{3, 0, -4, 0}));
  EXPECT_EQ(clipped(row, {7, 1}), (Row{3, 0, -4, 0}));
  EXPECT_EQ(clipped(row, {4, kInf}), (Row{3, 0, -4, 0}));
  EXPECT_EQ(clipped(row, {4, 1e6}), (Row{3, 0, -4, 0}));
  EXPECT_EQ(clipped({0x3p100F, 0, 0x4p100F, 0}, {5}), (Row{3, 0, 4, 0}));
}

TEST_P(ValuesTest, ScoresRowsOfAnyMagnitude) {
  const Rows rows = Of({{3, 0, 4, 0},
                        {},
                        {0x3p100F, 0, 0x4p100F, 0},
                        {0x3p-100F, 0, 0x4p-100F}});
  const std::vector<uint32_t> lengths = {4};
  const Row vector = {2, 0, 0, 0};
  Row out;
  Score(rows, /*cosine=*/false, lengths, vector, Bytes(out));
  EXPECT_EQ(out, (Row{6, 0, 0x6p100F, 0x6p-100F}));
  Score(rows, /*cosine=*/true, lengths, vector, Bytes(out));
  EXPECT_EQ(out, (Row{0.6F, 0, 0.6F, 0.6F}));
}

TEST_P(ValuesTest, PacksAndUnpacks) {
  const auto round_trip = [](Row row, Quantization quantization,
                             const std::vector<uint8_t>& expected) {
    const RowFormat format = {.quantization = quantization, .width = 4};
    std::vector<uint8_t> packed(format.bytes());
    Quantize(row, format, Bytes(packed));
    EXPECT_EQ(packed, expected);
    const RowAddress address = Bytes(packed);
    Convert({{&address, 1}, RowSlice::Whole(format)}, DType::kFloat32,
            Bytes(row));
    return row;
  };
  // Scale 2 and bias -1, with two ties that go to the even code.
  EXPECT_EQ(round_trip({-1, 4, 6, 509}, Quantization::kQ8,
                       {0, 2, 4, 255, 0, 0, 0, 0x40, 0, 0, 0x80, 0xBF}),
            (Row{-1, 3, 7, 509}));
  EXPECT_EQ(round_trip({-1, 4, 6, 29}, Quantization::kQ4,
                       {0x20, 0xF4, 0, 0x40, 0, 0xBC}),
            (Row{-1, 3, 7, 29}));
  EXPECT_EQ(
      round_trip({2, 2, 2, 2}, Quantization::kQ4, {0, 0, 0, 0x3C, 0, 0x40}),
      (Row{2, 2, 2, 2}));
}

}  // namespace
}  // namespace rowcall::kernels
