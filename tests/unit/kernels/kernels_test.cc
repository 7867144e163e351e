// Compares every kernel, on every instruction set that this CPU has, with the
// reference.

#include "core/kernels/kernels.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iterator>
#include <limits>
#include <random>
#include <vector>

#include "core/kernels/portable.h"
#include "core/kernels/scalar.h"
#include "fmt/format.h"
#include "gtest/gtest.h"
#include "tests/unit/kernels/on_each_target.h"

namespace rowcall::kernels {
namespace {

constexpr size_t kRows = 6;
constexpr uint32_t kLengths[] = {0, 3, 1, 0, 0, 70, 2, 1, 0};
constexpr size_t kIds = 77;
constexpr Clip kClips[] = {{}, {.max_norm = 2}, {2, 1}, {0.5, kInf}};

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
    std::vector<float> values(format.width);
    for (float& value : values) {
      value = std::uniform_real_distribution<float>(-1, 1)(random);
    }
    if (format.quantization != Quantization::kNone) {
      return Quantize(values, format, row);
    }
    if (!IsFloating(format.dtype)) {
      std::generate_n(row, format.bytes(),
                      [&] { return static_cast<std::byte>(random()); });
      return;
    }
    constexpr float kSpecial[] = {kNaN, -kNaN, kInf, -kInf, 0, -0.0F, 1e-6F};
    for (float& value : values) {
      if (special && random() % 3 == 0) value = kSpecial[random() % 7];
    }
    const auto source = reinterpret_cast<RowAddress>(values.data());
    portable::Convert({{&source, 1}, RowSlice::Whole({.width = format.width})},
                      format.dtype, row);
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
        bytes_(count * SizeOf(dtype) + 2 * kMargin, std::byte{0xA5}) {}

  std::byte* data() { return bytes_.data() + kMargin; }
  bool operator==(const Output&) const = default;

  // Any NaN matches any other. Without a tolerance, so must zeros' signs.
  testing::AssertionResult Matches(Output& other, double tolerance) {
    if (*this == other) return testing::AssertionSuccess();
    if (std::memcmp(bytes_.data(), other.bytes_.data(), kMargin) != 0 ||
        std::memcmp(&bytes_.end()[-kMargin], &other.bytes_.end()[-kMargin],
                    kMargin) != 0) {
      return testing::AssertionFailure() << "a canary was overwritten";
    }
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

  double At(size_t i) {
    if (dtype_ == DType::kFloat64) return Read<double>(data(), i);
    if (dtype_ == DType::kFloat32) return Read<float>(data(), i);
    const auto bits = Read<uint16_t>(data(), i);
    return dtype_ == DType::kFloat16 ? FromFloat16(bits) : FromBFloat16(bits);
  }

  DType dtype_;
  size_t count_;
  std::vector<std::byte> bytes_;
};

std::vector<RowSlice> Slices(const RowFormat& format) {
  const size_t width = format.width;
  std::vector<RowSlice> slices = {RowSlice::Whole(format)};
  if (width > 4) {
    slices.push_back({format, width, 1, width - 2});
    slices.push_back({format, width, 2, width - 2});
    slices.push_back({format, width, 2, 0});
  }
  if (width > 8 && width % 2 == 0) {
    slices.push_back({format, width / 2, 2, width / 2 - 2});
  }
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
    formats.insert(formats.end(), {{DType::kInt8}, {DType::kInt64}});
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
            if (clip.norm_type != 2 && width != 17) continue;
            SCOPED_TRACE(fmt::format(
                "{} {} of width {}: {} from {} of every {}, max_norm {}, "
                "special values: {}",
                Name(format.dtype), Name(format.quantization), width,
                slice.count, slice.first, slice.period, clip.max_norm,
                special));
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

class KernelsTest : public OnEachTarget {};
ROWCALL_TEST_ON_EACH_TARGET(KernelsTest);

TEST_P(KernelsTest, Gather) {
  ForEachCase(/*integers=*/true, {kClips, 1}, [](const Rows& rows) {
    Output got(DType::kUInt8, kIds * rows.slice.Gathered().format.bytes());
    Output expected = got;
    Gather(rows.addresses, rows.slice, got.data());
    portable::Gather(rows.addresses, rows.slice, expected.data());
    EXPECT_TRUE(got == expected);
  });
}

TEST_P(KernelsTest, Convert) {
  ForEachCase(/*integers=*/true, kClips, [](Rows rows) {
    rows.addresses = rows.addresses.first(20);
    for (const DType dtype : {DType::kFloat16, DType::kBFloat16,
                              DType::kFloat32, DType::kFloat64}) {
      Output got(dtype, rows.addresses.size() * rows.slice.width());
      Output expected = got;
      Convert(rows, dtype, got.data());
      portable::Convert(rows, dtype, expected.data());
      EXPECT_TRUE(got.Matches(expected, 0)) << "to " << Name(dtype);
    }
  });
}

TEST_P(KernelsTest, Sum) {
  const std::vector<float> weights = RandomFloats(kIds);
  ForEachCase(/*integers=*/false, kClips, [&](const Rows& rows) {
    for (const size_t count : {size_t{0}, kIds}) {
      Output got(rows.slice.format.accumulator(),
                 std::size(kLengths) * rows.slice.width());
      Output expected = got;
      const std::span<const float> used(weights.data(), count);
      Pool(rows, Reduction::kSum, kLengths, used, got.data());
      portable::Pool(rows, Reduction::kSum, kLengths, used, expected.data());
      EXPECT_TRUE(got.Matches(expected, rows.clip.max_norm == 0 ? 0 : 1e-5))
          << count << " weights";
    }
  });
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
  Output expected = got;
  Pool(rows, Reduction::kSum, lengths, weights, got.data());
  portable::Pool(rows, Reduction::kSum, lengths, weights, expected.data());
  EXPECT_TRUE(got.Matches(expected, 0));
}

TEST_P(KernelsTest, Max) {
  ForEachCase(/*integers=*/false, kClips, [](const Rows& rows) {
    Output got(rows.slice.format.accumulator(),
               std::size(kLengths) * rows.slice.width());
    Output expected = got;
    Pool(rows, Reduction::kMax, kLengths, {}, got.data());
    portable::Pool(rows, Reduction::kMax, kLengths, {}, expected.data());
    EXPECT_TRUE(got == expected);
  });
}

TEST_P(KernelsTest, Score) {
  ForEachCase(/*integers=*/false, kClips, [](const Rows& rows) {
    const size_t width = rows.slice.width();
    std::vector<float> vectors = RandomFloats(std::size(kLengths) * width);
    std::fill_n(vectors.begin() + width, width, 0);
    for (const bool cosine : {false, true}) {
      Output got(rows.slice.format.accumulator(), kIds);
      Output expected = got;
      Score(rows, cosine, kLengths, vectors, got.data());
      portable::Score(rows, cosine, kLengths, vectors, expected.data());
      EXPECT_TRUE(got.Matches(expected, 1e-5)) << "cosine: " << cosine;
    }
  });
}

TEST_P(KernelsTest, Combine) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    for (const Reduction reduction : {Reduction::kSum, Reduction::kMax}) {
      for (const size_t count : {1, 15, 16, 17, 200}) {
        const Table table({.dtype = dtype, .width = count}, /*special=*/true);
        Output got(dtype, count);
        Output expected = got;
        for (const RowAddress row : table.addresses().first(10)) {
          if (row == nullptr) continue;
          Combine(reduction, dtype, row, count, got.data());
          portable::Combine(reduction, dtype, row, count, expected.data());
          ASSERT_TRUE(got.Matches(expected, 0)) << count << " " << Name(dtype);
        }
      }
    }
  }
}

}  // namespace
}  // namespace rowcall::kernels
