#include "tests/unit/kernels/oracle.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>

namespace rowcall::oracle {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

// An IEEE 754 binary format.
struct Binary {
  int fraction_bits;
  int bias;
};

Binary BinaryOf(DType dtype) {
  if (dtype == DType::kFloat16) return {10, 15};
  if (dtype == DType::kBFloat16) return {7, 127};
  return dtype == DType::kFloat32 ? Binary{23, 127} : Binary{52, 1023};
}

// The distance between the numbers of `dtype` on either side of `value`.
long double Spacing(long double value, DType dtype) {
  const auto [fraction_bits, bias] = BinaryOf(dtype);
  return std::ldexp(1.0L,
                    std::max(std::ilogb(value), 1 - bias) - fraction_bits);
}

// To the nearest number of `dtype`, with ties to even.
double Round(long double value, DType dtype) {
  if (!std::isfinite(value)) return static_cast<double>(value);
  const long double spacing = Spacing(value, dtype);
  const auto rounded =
      static_cast<double>(std::nearbyint(value / spacing) * spacing);
  return std::ilogb(rounded) > BinaryOf(dtype).bias
             ? std::copysign(kInfinity, rounded)
             : rounded;
}

template <typename T>
T Stored(const std::byte* array, size_t i) {
  T value;
  std::memcpy(&value, array + i * sizeof(T), sizeof(T));
  return value;
}

double FromBits(uint16_t bits, DType dtype) {
  const auto [fraction_bits, bias] = BinaryOf(dtype);
  const int one = 1 << fraction_bits;
  const int exponent = bits % 0x8000 / one;
  const int fraction = bits % one;
  const double sign = bits < 0x8000 ? 1 : -1;
  if (exponent > 2 * bias) return fraction > 0 ? kNotANumber : sign * kInfinity;
  return sign * std::ldexp(exponent > 0 ? one + fraction : fraction,
                           std::max(exponent, 1) - bias - fraction_bits);
}

// Value `i` of a row. A quantised value is a float32.
long double ValueOf(const Input& input, const std::byte* row, size_t i) {
  if (input.quantization == Quantization::kNone) {
    return Element(input.dtype, row, i);
  }
  const bool q8 = input.quantization == Quantization::kQ8;
  const int byte = Stored<uint8_t>(row, q8 ? i : i / 2);
  const int nibble = i % 2 == 0 ? byte % 16 : byte / 16;
  const std::byte* trailer = row + (q8 ? input.width : input.width / 2);
  const DType dtype = q8 ? DType::kFloat32 : DType::kFloat16;
  return Round((q8 ? byte : nibble) * Element(dtype, trailer, 0) +
                   Element(dtype, trailer, 1),
               DType::kFloat32);
}

// The positions in a row of the values that are read.
std::vector<size_t> Positions(const Input& input) {
  std::vector<size_t> positions;
  for (size_t i = 0; i < input.width; ++i) {
    const size_t column = i % input.last_axis;
    if (column >= input.begin && column < input.end) positions.push_back(i);
  }
  return positions;
}

double NormOf(const std::vector<double>& values, double p) {
  double total = 0;
  for (const double value : values) {
    if (std::isnan(value)) return kNotANumber;
    total = std::isinf(p) ? std::max(total, std::abs(value))
                          : total + std::pow(std::abs(value), p);
  }
  return std::isinf(p) ? total : std::pow(total, 1 / p);
}

// Each distinct row, sliced and clipped. The missing row is zeros.
std::map<const std::byte*, std::vector<double>> ReadRows(const Input& input) {
  const std::vector<size_t> positions = Positions(input);
  std::map<const std::byte*, std::vector<double>> rows;
  rows[nullptr].resize(positions.size());
  for (const std::byte* row : input.rows) {
    if (rows.contains(row)) continue;
    std::vector<double>& values = rows[row];
    for (const size_t i : positions) {
      values.push_back(static_cast<double>(ValueOf(input, row, i)));
    }
    if (input.max_norm == 0) continue;
    const double norm = NormOf(values, input.norm_type);
    if (norm > input.max_norm) {
      for (double& value : values) value *= input.max_norm / norm;
    }
  }
  return rows;
}

// The relative error of one operation on such rows, with a factor of two for
// the oracle's own.
double Epsilon(const Input& input) {
  return input.dtype == DType::kFloat64 ? 0x1p-52 : 0x1p-23;
}

// The relative error of a clipped value. Norms are summed as float64.
double ClipError(const Input& input) {
  if (input.max_norm == 0) return 0;
  return 2 * Epsilon(input) +
         0x1p-52 * static_cast<double>(2 * input.width + 16);
}

}  // namespace

bool Expected::Allows(double got) const {
  if (std::isnan(value)) return std::isnan(got);
  if (error == 0 || std::isinf(value)) {
    return got == value && std::signbit(got) == std::signbit(value);
  }
  return std::abs(got - value) <= error;
}

long double Element(DType dtype, const std::byte* array, size_t i) {
  switch (dtype) {
    case DType::kFloat16:
    case DType::kBFloat16:
      return FromBits(Stored<uint16_t>(array, i), dtype);
    case DType::kFloat32:
      return Stored<float>(array, i);
    case DType::kFloat64:
      return Stored<double>(array, i);
    case DType::kInt8:
      return Stored<int8_t>(array, i);
    case DType::kUInt8:
      return Stored<uint8_t>(array, i);
    case DType::kInt16:
      return Stored<int16_t>(array, i);
    case DType::kInt32:
      return Stored<int32_t>(array, i);
    case DType::kInt64:
      return static_cast<long double>(Stored<int64_t>(array, i));
    case DType::kBool:
      break;
  }
  return array[i] == std::byte{0} ? 0 : 1;
}

std::vector<std::byte> Gather(const Input& input) {
  std::vector<size_t> positions = Positions(input);
  size_t size = SizeOf(input.dtype);
  // A quantised row is copied whole, with its scale and bias.
  if (input.quantization != Quantization::kNone) {
    positions = {0};
    size = input.quantization == Quantization::kQ8 ? input.width + 8
                                                   : input.width / 2 + 4;
  }
  std::vector<std::byte> bytes(input.rows.size() * positions.size() * size);
  std::byte* out = bytes.data();
  for (const std::byte* row : input.rows) {
    for (const size_t i : positions) {
      if (row != nullptr) std::memcpy(out, row + i * size, size);
      out += size;
    }
  }
  return bytes;
}

std::vector<Expected> Convert(const Input& input, DType dtype) {
  const std::vector<size_t> positions = Positions(input);
  std::map<const std::byte*, std::vector<Expected>> converted;
  for (const auto& [row, values] : ReadRows(input)) {
    std::vector<Expected>& expected = converted[row];
    for (size_t j = 0; j < values.size(); ++j) {
      const double value = values[j];
      if (row == nullptr || value == 0 || !std::isfinite(value)) {
        expected.push_back({value});
      } else if (input.max_norm == 0) {
        // A double would already have rounded an int64.
        expected.push_back({Round(ValueOf(input, row, positions[j]), dtype)});
      } else {
        const double error = std::abs(value) * ClipError(input);
        const long double spacing = Spacing(std::abs(value) + error, dtype);
        expected.push_back({value, error + static_cast<double>(spacing / 2)});
      }
    }
  }
  std::vector<Expected> result;
  for (const std::byte* row : input.rows) {
    result.insert(result.end(), converted[row].begin(), converted[row].end());
  }
  return result;
}

std::vector<Expected> Sum(const Input& input, std::span<const uint32_t> lengths,
                          std::span<const float> weights) {
  const auto rows = ReadRows(input);
  const size_t width = rows.at(nullptr).size();
  std::vector<Expected> result(lengths.size() * width);
  for (size_t bag = 0, i = 0; bag < lengths.size(); ++bag) {
    const double relative = lengths[bag] * Epsilon(input) + ClipError(input);
    for (const size_t end = i + lengths[bag]; i < end; ++i) {
      const double weight = weights.empty() ? 1 : weights[i];
      Expected* total = result.data() + bag * width;
      for (const double value : rows.at(input.rows[i])) {
        total->value += weight * value;
        total->error += std::abs(weight * value) * relative;
        ++total;
      }
    }
  }
  return result;
}

std::vector<Expected> Max(const Input& input,
                          std::span<const uint32_t> lengths) {
  const auto rows = ReadRows(input);
  const size_t width = rows.at(nullptr).size();
  std::vector<Expected> result(lengths.size() * width, {-kInfinity});
  for (size_t bag = 0, i = 0; bag < lengths.size(); ++bag) {
    for (const size_t end = i + lengths[bag]; i < end; ++i) {
      if (input.rows[i] == nullptr) continue;
      Expected* most = result.data() + bag * width;
      for (const double value : rows.at(input.rows[i])) {
        // A NaN wins, and +0 is above -0.
        if (std::isnan(value) || value > most->value ||
            (value == most->value && !std::signbit(value))) {
          *most = {value, std::abs(value) * ClipError(input)};
        }
        ++most;
      }
    }
  }
  return result;
}

std::vector<Expected> Score(const Input& input, bool cosine,
                            std::span<const uint32_t> lengths,
                            std::span<const float> vectors) {
  const auto rows = ReadRows(input);
  const size_t width = rows.at(nullptr).size();
  const double relative =
      static_cast<double>(width + 4) * Epsilon(input) + 2 * ClipError(input);
  std::vector<Expected> result;
  for (size_t run = 0, i = 0; run < lengths.size(); ++run) {
    const auto floats = vectors.subspan(run * width, width);
    const std::vector<double> vector(floats.begin(), floats.end());
    std::map<const std::byte*, Expected> scores = {{nullptr, {}}};
    for (const size_t end = i + lengths[run]; i < end; ++i) {
      const auto [entry, is_new] = scores.try_emplace(input.rows[i]);
      Expected& score = entry->second;
      const std::vector<double>& row = rows.at(input.rows[i]);
      if (is_new) {
        const double row_norm = cosine ? NormOf(row, 2) : 1;
        const double vector_norm = cosine ? NormOf(vector, 2) : 1;
        for (size_t j = 0; j < width && row_norm != 0 && vector_norm != 0;
             ++j) {
          const double term = row[j] * vector[j] / row_norm / vector_norm;
          score.value += term;
          score.error += std::abs(term) * relative;
        }
      }
      result.push_back(score);
    }
  }
  return result;
}

}  // namespace rowcall::oracle
