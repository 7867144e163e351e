// Checks every kernel against the oracle, on every instruction set that this
// CPU has. Where vector code runs, it must also agree with the portable
// kernels, often more closely than the oracle's error bounds ask.

#include "core/kernels/kernels.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <iterator>
#include <limits>
#include <random>
#include <vector>

#include "core/kernels/portable.h"
#include "core/kernels/sift.h"
#include "fmt/format.h"
#include "gtest/gtest.h"
#include "tests/unit/kernels/on_each_target.h"
#include "tests/unit/kernels/oracle.h"

namespace rowcall::kernels {
namespace {

constexpr size_t kRows = 6;
constexpr uint32_t kLengths[] = {0, 3, 1, 0, 0, 70, 2, 1, 0};
constexpr size_t kIds = 77;
constexpr Clip kClips[] = {{}, {2, 2}, {2, 1}, {0.7, 3}, {3, 0.5}, {0.5, kInf}};

// Random rows, each at the very end or start of a page that has an unreadable
// neighbour, and a list of them in which some are missing.
class Table {
 public:
  Table(const RowFormat& format, bool special) {
    std::mt19937 random(format.width);
    memory_ = static_cast<std::byte*>(
        mmap(nullptr, Size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    std::vector<RowAddress> rows = {nullptr};
    for (size_t i = 0; i < kRows; ++i) {
      std::byte* const page = memory_ + (2 * i + 1) * page_;
      mprotect(page, page_, PROT_READ | PROT_WRITE);
      const size_t starts[] = {page_ - format.bytes(), 0, 1};
      Fill(format, special && i < 4, random, page + starts[i % 3]);
      rows.push_back(page + starts[i % 3]);
    }
    for (size_t i = 0; i < kIds; ++i) {
      addresses_.push_back(rows[random() % rows.size()]);
    }
  }
  Table(const Table&) = delete;
  ~Table() { munmap(memory_, Size()); }

  std::span<const RowAddress> addresses() const { return addresses_; }

 private:
  static void Fill(const RowFormat& format, bool special, std::mt19937& random,
                   std::byte* row) {
    std::generate_n(row, format.bytes(),
                    [&] { return static_cast<std::byte>(random()); });
    std::uniform_real_distribution<double> uniform(-1, 1);
    if (format.quantization != Quantization::kNone) {
      // Random codes, then a scale and a bias that keep them within (-2, 2).
      const bool q8 = format.quantization == Quantization::kQ8;
      const DType dtype = q8 ? DType::kFloat32 : DType::kFloat16;
      std::byte* const trailer = row + format.bytes() - 2 * SizeOf(dtype);
      Store(std::abs(uniform(random)) / (q8 ? 128 : 8), dtype, trailer);
      Store(-std::abs(uniform(random)), dtype, trailer + SizeOf(dtype));
      return;
    }
    if (!IsFloating(format.dtype)) return;
    constexpr float kSpecial[] = {kNaN, -kNaN, kInf, -kInf, 0, -0.0F, 1e-6F};
    for (size_t i = 0; i < format.width; ++i) {
      const bool odd = special && random() % 3 == 0;
      Store(odd ? kSpecial[random() % 7] : uniform(random), format.dtype,
            row + i * SizeOf(format.dtype));
    }
  }

  // Writes a number of `dtype` that is near `value`, which is not a large one.
  static void Store(double value, DType dtype, std::byte* out) {
    const auto single = static_cast<float>(value);
    auto half = static_cast<uint16_t>(std::bit_cast<uint32_t>(single) >> 16);
    if (dtype == DType::kFloat16) {
      // Scaling moves the exponent to float16's bias, subnormals included.
      const auto bits = std::bit_cast<uint32_t>(single * 0x1p-112F);
      half = (half & 0x8000) | ((bits >> 13) & 0x7FFF);
    }
    if (dtype == DType::kFloat64) {
      std::memcpy(out, &value, sizeof value);
    } else if (dtype == DType::kFloat32) {
      std::memcpy(out, &single, sizeof single);
    } else {
      std::memcpy(out, &half, sizeof half);
    }
  }

  size_t Size() const { return (2 * kRows + 1) * page_; }

  size_t page_ = sysconf(_SC_PAGESIZE);
  std::byte* memory_;
  std::vector<RowAddress> addresses_;
};

// An unaligned result with canaries on both sides.
class Output {
 public:
  Output(DType dtype, size_t count)
      : dtype_(dtype),
        count_(count),
        bytes_(count * SizeOf(dtype) + 2 * kMargin, kCanary) {}

  std::byte* data() { return bytes_.data() + kMargin; }
  bool operator==(const Output&) const = default;

  testing::AssertionResult Is(const std::vector<oracle::Expected>& expected) {
    if (!HasCanaries() || expected.size() != count_) {
      return testing::AssertionFailure() << "the result has another size";
    }
    for (size_t i = 0; i < count_; ++i) {
      if (expected[i].Allows(At(i))) continue;
      return testing::AssertionFailure()
             << fmt::format("{}: {} is not within {} of {}", i, At(i),
                            expected[i].error, expected[i].value);
    }
    return testing::AssertionSuccess();
  }

  bool HasBytes(const std::vector<std::byte>& expected) {
    return HasCanaries() && expected.size() == bytes_.size() - 2 * kMargin &&
           std::equal(expected.begin(), expected.end(), data());
  }

  // Any NaN matches any other. Without a tolerance, so must zeros' signs.
  testing::AssertionResult Matches(Output& other, double tolerance) {
    if (*this == other) return testing::AssertionSuccess();
    for (size_t i = 0; i < count_; ++i) {
      const double a = At(i);
      const double b = other.At(i);
      if ((a == b && std::signbit(a) == std::signbit(b)) ||
          (std::isnan(a) && std::isnan(b)) ||
          std::abs(a - b) < tolerance * std::max(1.0, std::abs(b))) {
        continue;
      }
      return testing::AssertionFailure() << i << ": " << a << " is not " << b;
    }
    return testing::AssertionSuccess();
  }

 private:
  static constexpr int kMargin = 67;
  static constexpr std::byte kCanary{0xA5};

  bool HasCanaries() const {
    return std::count(bytes_.begin(), bytes_.begin() + kMargin, kCanary) +
               std::count(bytes_.end() - kMargin, bytes_.end(), kCanary) ==
           kMargin + kMargin;
  }

  double At(size_t i) {
    return static_cast<double>(oracle::Element(dtype_, data(), i));
  }

  DType dtype_;
  size_t count_;
  std::vector<std::byte> bytes_;
};

std::vector<RowSlice> Slices(const RowFormat& format) {
  const size_t width = format.width;
  std::vector<RowSlice> slices = {RowSlice::Whole(format)};
  if (width > 4) {
    slices.push_back({format, width, 1, 1});
    slices.push_back({format, width, width - 3, 3});
    slices.push_back({format, width, 1, width - 2});
    slices.push_back({format, width, 2, width - 2});
    slices.push_back({format, width, 2, 0});
  }
  if (width > 8 && width % 2 == 0) {
    slices.push_back({format, width / 2, 2, width / 2 - 2});
  }
  if (width % 3 == 0) slices.push_back({format, 3, 1, 2});
  return slices;
}

// Calls `check(rows)` for many formats, widths, slices and values.
template <typename Check>
void ForEachCase(bool integers, std::span<const Clip> clips, Check check) {
  std::vector<RowFormat> formats = {{DType::kFloat32},
                                    {DType::kFloat16},
                                    {DType::kBFloat16},
                                    {DType::kFloat64},
                                    {.quantization = Quantization::kQ8},
                                    {.quantization = Quantization::kQ4}};
  if (integers) {
    for (const DType dtype : {DType::kInt8, DType::kUInt8, DType::kInt16,
                              DType::kInt32, DType::kInt64, DType::kBool}) {
      formats.push_back({dtype});
    }
  }
  for (RowFormat format : formats) {
    for (const size_t width :
         {1, 2, 3, 4, 7, 8, 14, 16, 17, 32, 36, 64, 65, 100, 128, 130, 300}) {
      if (format.quantization == Quantization::kQ4 && width % 2 != 0) continue;
      format.width = width;
      for (const bool special : {false, true}) {
        const Table table(format, special);
        for (const RowSlice& slice : Slices(format)) {
          for (const Clip& clip : clips) {
            // Only floating rows can be clipped. Only the 2-norm has code that
            // depends on the width.
            if (clip.max_norm != 0 && !IsFloating(format.dtype)) continue;
            if (clip.norm_type != 2 && width > 36) continue;
            SCOPED_TRACE(fmt::format(
                "{} {} of width {}: {} from {} of every {}, max_norm {}, "
                "norm_type {}, special values: {}",
                Name(format.dtype), Name(format.quantization), width,
                slice.count, slice.first, slice.period, clip.max_norm,
                clip.norm_type, special));
            check(Rows{table.addresses(), slice, clip});
            if (testing::Test::HasFailure()) return;
          }
        }
      }
    }
  }
}

std::vector<float> RandomFloats(size_t count) {
  std::mt19937 random(count);
  std::vector<float> values(count);
  for (float& value : values) {
    value = std::uniform_real_distribution<float>(-2, 2)(random);
  }
  return values;
}

oracle::Input ForOracle(const Rows& rows) {
  const RowSlice& slice = rows.slice;
  return {.rows = rows.addresses,
          .dtype = slice.format.dtype,
          .quantization = slice.format.quantization,
          .width = slice.format.width,
          .last_axis = slice.period,
          .begin = slice.first,
          .end = slice.first + slice.count,
          .max_norm = rows.clip.max_norm,
          .norm_type = rows.clip.norm_type};
}

class KernelsTest : public OnEachTarget {
 protected:
  // False where the kernels hand the rows to the portable ones, which would
  // then be compared with themselves.
  static bool RunsVectorCode(const Rows& rows) {
    const RowSlice& slice = rows.slice;
    return GetParam() != HWY_SCALAR && GetParam() != HWY_EMU128 &&
           IsFloating(slice.format.dtype) &&
           slice.format.dtype != DType::kFloat64 && slice.count >= 4 &&
           (slice.format.quantization != Quantization::kQ4 ||
            (slice.period | slice.first | slice.count) % 2 == 0) &&
           rows.clip.norm_type == 2;
  }
};
ROWCALL_TEST_ON_EACH_TARGET(KernelsTest);

TEST_P(KernelsTest, Gather) {
  ForEachCase(/*integers=*/true, {kClips, 1}, [](const Rows& rows) {
    Output got(DType::kUInt8, kIds * rows.slice.Gathered().format.bytes());
    Gather(rows.addresses, rows.slice, got.data());
    EXPECT_TRUE(got.HasBytes(oracle::Gather(ForOracle(rows))));
  });
}

TEST_P(KernelsTest, Convert) {
  ForEachCase(/*integers=*/true, kClips, [](Rows rows) {
    rows.addresses = rows.addresses.first(20);
    for (const DType dtype : {DType::kFloat16, DType::kBFloat16,
                              DType::kFloat32, DType::kFloat64}) {
      Output got(dtype, rows.addresses.size() * rows.slice.width());
      Output plain = got;
      Convert(rows, dtype, got.data());
      EXPECT_TRUE(got.Is(oracle::Convert(ForOracle(rows), dtype)))
          << "to " << Name(dtype);
      if (!RunsVectorCode(rows) || dtype == DType::kFloat64) continue;
      portable::Convert(rows, dtype, plain.data());
      EXPECT_TRUE(got.Matches(plain, 0)) << "to " << Name(dtype);
    }
  });
}

TEST_P(KernelsTest, Sum) {
  const std::vector<float> weights = RandomFloats(kIds);
  ForEachCase(/*integers=*/false, kClips, [&](const Rows& rows) {
    for (const size_t count : {size_t{0}, kIds}) {
      Output got(rows.slice.format.accumulator(),
                 std::size(kLengths) * rows.slice.width());
      Output plain = got;
      const std::span<const float> used(weights.data(), count);
      Pool(rows, Reduction::kSum, kLengths, used, got.data());
      EXPECT_TRUE(got.Is(oracle::Sum(ForOracle(rows), kLengths, used)))
          << count << " weights";
      if (!RunsVectorCode(rows)) continue;
      portable::Pool(rows, Reduction::kSum, kLengths, used, plain.data());
      EXPECT_TRUE(got.Matches(plain, rows.clip.max_norm == 0 ? 0 : 1e-5))
          << count << " weights";
    }
  });
}

// By vector and then by row. What is not reported is minus infinity.
std::vector<double> Sifted(std::span<const RowAddress> rows,
                           const RowFormat& format, const Probes& probes,
                           double floor) {
  std::vector<Hit> hits(rows.size() * probes.count);
  std::vector<double> scores(hits.size(), -kInf);
  hits.resize(Sift(rows, format, probes, std::vector(probes.count, floor),
                   hits.data()));
  for (const Hit& hit : hits)
    scores.at(hit.vector * rows.size() + hit.row) = hit.score;
  return scores;
}

void CheckSift(const Rows& rows, size_t count, bool cosine) {
  SCOPED_TRACE(fmt::format("{} vectors, cosine: {}", count, cosine));
  const RowFormat& format = rows.slice.format;
  const auto size = static_cast<uint32_t>(rows.addresses.size());
  const std::vector<float> vectors = RandomFloats(count * format.width);
  const Probes probes(vectors, format.width, cosine);
  const auto all = Sifted(rows.addresses, format, probes, -kInf);
  // With other neighbours, each row must still get the same bits.
  const auto passed = Sifted(rows.addresses.subspan(1), format, probes, 0.25);
  for (size_t vector = 0; vector < count; ++vector) {
    const auto expected = oracle::Score(
        ForOracle(rows), cosine, {&size, 1},
        std::span(vectors).subspan(vector * format.width, format.width));
    for (size_t row = 0; row < size; ++row) {
      const double score = all[vector * size + row];
      ASSERT_TRUE(expected[row].Allows(score))
          << score << " is not " << expected[row].value;
      if (row == 0) continue;
      const double again = passed[vector * (size - 1) + row - 1];
      ASSERT_TRUE(std::isnan(score) ? std::isnan(again)
                                    : again == (score < 0.25 ? -kInf : score));
    }
  }
}

TEST_P(KernelsTest, Sift) {
  ForEachCase(/*integers=*/false, {kClips, 1}, [](const Rows& rows) {
    if (!rows.slice.whole()) return;
    std::vector<RowAddress> present(rows.addresses.begin(),
                                    rows.addresses.begin() + 24);
    std::erase(present, nullptr);
    for (const size_t count : {1, 3, 10, 35}) {
      for (const bool cosine : {false, true})
        CheckSift({present, rows.slice}, count, cosine);
    }
  });
}

TEST_P(KernelsTest, SiftFindsTheCosineOfHugeAndTinyRows) {
  const RowFormat format = {.width = 20};
  std::vector<std::vector<float>> values;
  std::vector<RowAddress> addresses;
  for (const float scale : {1e-30F, 1e-20F, 0.0F, 1e20F, 1e30F}) {
    for (float& value : values.emplace_back(RandomFloats(format.width)))
      value *= scale;
    addresses.push_back(std::as_bytes(std::span(values.back())).data());
  }
  for (const size_t count : {1, 10})
    CheckSift({addresses, RowSlice::Whole(format)}, count, true);
}

TEST_P(KernelsTest, SumOfManyWideRows) {
  const RowFormat format = {.quantization = Quantization::kQ8, .width = 300};
  const Table table(format, /*special=*/false);
  std::vector<RowAddress> addresses;
  std::vector<uint32_t> lengths;
  for (int i = 0; i < 20; ++i) {
    std::ranges::copy(table.addresses(), std::back_inserter(addresses));
    std::ranges::copy(kLengths, std::back_inserter(lengths));
  }
  const Rows rows = {addresses, RowSlice::Whole(format)};
  const std::vector<float> weights = RandomFloats(addresses.size());
  Output got(DType::kFloat32, lengths.size() * format.width);
  Output plain = got;
  Pool(rows, Reduction::kSum, lengths, weights, got.data());
  EXPECT_TRUE(got.Is(oracle::Sum(ForOracle(rows), lengths, weights)));
  if (!RunsVectorCode(rows)) return;
  portable::Pool(rows, Reduction::kSum, lengths, weights, plain.data());
  EXPECT_TRUE(got.Matches(plain, 0));
}

TEST_P(KernelsTest, Max) {
  ForEachCase(/*integers=*/false, kClips, [](const Rows& rows) {
    Output got(rows.slice.format.accumulator(),
               std::size(kLengths) * rows.slice.width());
    Output plain = got;
    Pool(rows, Reduction::kMax, kLengths, {}, got.data());
    EXPECT_TRUE(got.Is(oracle::Max(ForOracle(rows), kLengths)));
    if (!RunsVectorCode(rows)) return;
    portable::Pool(rows, Reduction::kMax, kLengths, {}, plain.data());
    EXPECT_TRUE(got == plain);
  });
}

TEST_P(KernelsTest, Score) {
  ForEachCase(/*integers=*/false, kClips, [](const Rows& rows) {
    const size_t width = rows.slice.width();
    std::vector<float> vectors = RandomFloats(std::size(kLengths) * width);
    std::fill_n(vectors.begin() + width, width, 0);
    for (const bool cosine : {false, true}) {
      Output got(rows.slice.format.accumulator(), kIds);
      Output plain = got;
      Score(rows, cosine, kLengths, vectors, got.data());
      EXPECT_TRUE(
          got.Is(oracle::Score(ForOracle(rows), cosine, kLengths, vectors)))
          << "cosine: " << cosine;
      if (!RunsVectorCode(rows)) continue;
      portable::Score(rows, cosine, kLengths, vectors, plain.data());
      EXPECT_TRUE(got.Matches(plain, 1e-5)) << "cosine: " << cosine;
    }
  });
}

// Combining a row into the totals is pooling a bag of those two.
TEST_P(KernelsTest, Combine) {
  constexpr uint32_t kPair[] = {2};
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    for (const Reduction reduction : {Reduction::kSum, Reduction::kMax}) {
      for (const size_t count : {1, 15, 16, 17, 200}) {
        const RowFormat format = {.dtype = dtype, .width = count};
        const Table table(format, /*special=*/true);
        Output got(dtype, count);
        for (const RowAddress row : table.addresses().first(10)) {
          if (row == nullptr) continue;
          const RowAddress pair[] = {got.data(), row};
          const oracle::Input input =
              ForOracle({pair, RowSlice::Whole(format)});
          std::vector<oracle::Expected> expected =
              reduction == Reduction::kSum ? oracle::Sum(input, kPair, {})
                                           : oracle::Max(input, kPair);
          // One addition is rounded once, so the result is known exactly.
          for (oracle::Expected& one : expected) {
            one = {dtype == DType::kFloat32 ? static_cast<float>(one.value)
                                            : one.value};
          }
          Combine(reduction, dtype, row, count, got.data());
          ASSERT_TRUE(got.Is(expected)) << count << " " << Name(dtype);
        }
      }
    }
  }
}

TEST(Quantize, MovesEachValueByAtMostHalfAStep) {
  for (const Quantization packing : {Quantization::kQ8, Quantization::kQ4}) {
    for (const size_t width : {2, 3, 14, 17, 300}) {
      const bool q8 = packing == Quantization::kQ8;
      if (!q8 && width % 2 != 0) continue;
      const RowFormat format = {.quantization = packing, .width = width};
      const std::vector<float> values = RandomFloats(kRows * width);
      std::vector<std::byte> packed(kRows * format.bytes());
      Quantize(values, format, packed.data());
      for (size_t row = 0; row < kRows; ++row) {
        const auto given = std::span(values).subspan(row * width, width);
        const auto [low, high] = std::ranges::minmax(given);
        // The second term is for rounding the scale and the bias.
        const double most =
            (high - low) / (q8 ? 255 : 15) / 2 + (q8 ? 1e-6 : 2e-3);
        const RowAddress address = &packed[row * format.bytes()];
        const auto stored =
            oracle::Convert(ForOracle({{&address, 1}, RowSlice::Whole(format)}),
                            DType::kFloat64);
        for (size_t i = 0; i < width; ++i) {
          EXPECT_NEAR(stored[i].value, given[i], most)
              << Name(packing) << " of width " << width;
        }
      }
    }
  }
}

}  // namespace
}  // namespace rowcall::kernels
