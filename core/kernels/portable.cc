#include "core/kernels/portable.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "core/kernels/scalar.h"

namespace rowcall::kernels::portable {
namespace {

// Fills `values` with `at(i)` for each position `i` that the slice selects.
template <typename T, typename At>
void Select(const RowSlice& slice, std::span<T> values, At at) {
  for (size_t done = 0, i = slice.first; done < values.size();
       done += slice.count, i += slice.period) {
    for (size_t j = 0; j < slice.count; ++j) values[done + j] = at(i + j);
  }
}

template <typename Stored, typename T>
void SelectStored(RowAddress row, const RowSlice& slice, std::span<T> values) {
  Select(slice, values,
         [=](size_t i) { return static_cast<T>(Read<Stored>(row, i)); });
}

template <typename T>
void Decode(RowAddress row, const RowSlice& slice, std::span<T> values) {
  const RowFormat& format = slice.format;
  if (format.quantization == Quantization::kQ8) {
    const auto scale = Read<float>(row + format.width, 0);
    const auto bias = Read<float>(row + format.width, 1);
    return Select(slice, values, [=](size_t i) {
      return std::fma(static_cast<float>(Read<uint8_t>(row, i)), scale, bias);
    });
  }
  if (format.quantization == Quantization::kQ4) {
    const float scale = FromFloat16(Read<uint16_t>(row + format.width / 2, 0));
    const float bias = FromFloat16(Read<uint16_t>(row + format.width / 2, 1));
    return Select(slice, values, [=](size_t i) {
      const int code = (Read<uint8_t>(row, i / 2) >> (i % 2 * 4)) & 15;
      return std::fma(static_cast<float>(code), scale, bias);
    });
  }
  switch (format.dtype) {
    case DType::kFloat16:
      return Select(slice, values, [=](size_t i) {
        return FromFloat16(Read<uint16_t>(row, i));
      });
    case DType::kBFloat16:
      return Select(slice, values, [=](size_t i) {
        return FromBFloat16(Read<uint16_t>(row, i));
      });
    case DType::kFloat32:
      return SelectStored<float>(row, slice, values);
    case DType::kFloat64:
      return SelectStored<double>(row, slice, values);
    case DType::kInt8:
      return SelectStored<int8_t>(row, slice, values);
    case DType::kUInt8:
      return SelectStored<uint8_t>(row, slice, values);
    case DType::kInt16:
      return SelectStored<int16_t>(row, slice, values);
    case DType::kInt32:
      return SelectStored<int32_t>(row, slice, values);
    case DType::kInt64:
      return SelectStored<int64_t>(row, slice, values);
    case DType::kBool:
      return Select(slice, values,
                    [=](size_t i) { return row[i] != std::byte{0}; });
  }
}

template <typename T>
double Norm(std::span<T> values, double type) {
  double largest = 0;
  for (const double value : values) largest = Maximum(largest, std::abs(value));
  if (std::isinf(type) || largest == 0 || !std::isfinite(largest)) {
    return largest;
  }
  // Powers of ratios to the largest value cannot overflow.
  double sum = 0;
  for (const double value : values) {
    const double ratio = std::abs(value) / largest;
    sum += type == 2 ? ratio * ratio : std::pow(ratio, type);
  }
  return largest * (type == 2 ? std::sqrt(sum) : std::pow(sum, 1 / type));
}

// Reads a row's slice and clips it.
template <typename T>
void Load(RowAddress row, const Rows& rows, std::span<T> values) {
  if (row == nullptr) {
    std::ranges::fill(values, T{0});
    return;
  }
  Decode(row, rows.slice, values);
  if (rows.clip.max_norm == 0) return;
  const double norm = Norm(values, rows.clip.norm_type);
  if (norm > rows.clip.max_norm) {
    const auto factor = static_cast<T>(rows.clip.max_norm / norm);
    for (T& value : values) value *= factor;
  }
}

template <typename T>
void ConvertAs(const Rows& rows, DType dtype, std::byte* out) {
  std::vector<T> values(rows.slice.width());
  for (const RowAddress row : rows.addresses) {
    Load<T>(row, rows, values);
    for (const T value : values) {
      if (dtype == DType::kFloat64) {
        Write<double>(value, out);
      } else if (dtype == DType::kFloat32) {
        Write(static_cast<float>(value), out);
      } else {
        Write(dtype == DType::kFloat16 ? ToFloat16(value) : ToBFloat16(value),
              out);
      }
      out += SizeOf(dtype);
    }
  }
}

template <typename T>
void PoolAs(const Rows& rows, Reduction reduction,
            std::span<const uint32_t> lengths, std::span<const float> weights,
            std::byte* out) {
  const size_t width = rows.slice.width();
  const bool sum = reduction == Reduction::kSum;
  std::vector<T> values(width);
  std::vector<T> totals;
  size_t i = 0;
  for (const uint32_t length : lengths) {
    totals.assign(width, sum ? T{0} : -std::numeric_limits<T>::infinity());
    for (const size_t end = i + length; i < end; ++i) {
      if (rows.addresses[i] == nullptr) continue;
      Load<T>(rows.addresses[i], rows, values);
      const double weight = weights.empty() ? 1 : weights[i];
      for (size_t j = 0; j < width; ++j) {
        totals[j] = sum ? static_cast<T>(totals[j] + weight * values[j])
                        : Maximum(totals[j], values[j]);
      }
    }
    for (size_t j = 0; j < width; ++j) Write(totals[j], out, j);
    out += width * sizeof(T);
  }
}

template <typename T>
void ScoreAs(const Rows& rows, bool cosine, std::span<const uint32_t> lengths,
             std::span<const float> vectors, std::byte* out) {
  const size_t width = rows.slice.width();
  std::vector<T> values(width);
  size_t i = 0;
  for (size_t run = 0; run < lengths.size(); ++run) {
    const std::span<const float> vector = vectors.subspan(run * width, width);
    const double vector_norm = cosine ? Norm(vector, 2) : 1;
    for (const size_t end = i + lengths[run]; i < end; ++i) {
      Load<T>(rows.addresses[i], rows, values);
      const double row_norm = cosine ? Norm<T>(values, 2) : 1;
      double score = 0;
      if (rows.addresses[i] != nullptr && row_norm != 0 && vector_norm != 0) {
        for (size_t j = 0; j < width; ++j) {
          score += static_cast<double>(values[j]) * vector[j];
        }
        score = score / row_norm / vector_norm;
      }
      Write(static_cast<T>(score), out, i);
    }
  }
}

template <typename T>
void CombineAs(Reduction reduction, const std::byte* values, size_t count,
               std::byte* totals) {
  for (size_t i = 0; i < count; ++i) {
    const T total = Read<T>(totals, i);
    const T value = Read<T>(values, i);
    Write(reduction == Reduction::kSum ? total + value : Maximum(total, value),
          totals, i);
  }
}

}  // namespace

void Gather(std::span<const RowAddress> addresses, const RowSlice& slice,
            std::byte* out) {
  const RowFormat& format = slice.format;
  const bool packed = format.quantization != Quantization::kNone;
  const size_t size = SizeOf(format.dtype);
  const size_t period = packed ? format.bytes() : slice.period * size;
  const size_t first = packed ? 0 : slice.first * size;
  const size_t count = packed ? format.bytes() : slice.count * size;
  if (count == 0) return;
  for (const RowAddress row : addresses) {
    for (size_t at = first; at < format.bytes(); at += period, out += count) {
      if (row == nullptr) {
        std::memset(out, 0, count);
      } else {
        std::memcpy(out, row + at, count);
      }
    }
  }
}

void Convert(const Rows& rows, DType dtype, std::byte* out) {
  const bool wide =
      dtype == DType::kFloat64 || rows.slice.format.dtype == DType::kFloat64;
  (wide ? ConvertAs<double> : ConvertAs<float>)(rows, dtype, out);
}

void Pool(const Rows& rows, Reduction reduction,
          std::span<const uint32_t> lengths, std::span<const float> weights,
          std::byte* out) {
  const bool wide = rows.slice.format.accumulator() == DType::kFloat64;
  (wide ? PoolAs<double> : PoolAs<float>)(rows, reduction, lengths, weights,
                                          out);
}

void Score(const Rows& rows, bool cosine, std::span<const uint32_t> lengths,
           std::span<const float> vectors, std::byte* out) {
  const bool wide = rows.slice.format.accumulator() == DType::kFloat64;
  (wide ? ScoreAs<double> : ScoreAs<float>)(rows, cosine, lengths, vectors,
                                            out);
}

size_t Sift(std::span<const RowAddress> rows, const RowFormat& format,
            const Probes& probes, std::span<const double> floors, Hit* out) {
  const auto count = static_cast<uint32_t>(rows.size());
  const bool wide = format.accumulator() == DType::kFloat64;
  std::vector<std::byte> scores(count * sizeof(double));
  size_t hits = 0;
  for (uint32_t vector = 0; vector < probes.count; ++vector) {
    portable::Score({rows, RowSlice::Whole(format)}, probes.cosine, {&count, 1},
                    probes.given.subspan(vector * format.width, format.width),
                    scores.data());
    for (uint32_t row = 0; row < count; ++row) {
      const double score = wide ? Read<double>(scores.data(), row)
                                : Read<float>(scores.data(), row);
      if (!(score < floors[vector])) out[hits++] = {score, row, vector};
    }
  }
  return hits;
}

void Combine(Reduction reduction, DType dtype, const std::byte* values,
             size_t count, std::byte* totals) {
  const bool wide = dtype == DType::kFloat64;
  (wide ? CombineAs<double> : CombineAs<float>)(reduction, values, count,
                                                totals);
}

}  // namespace rowcall::kernels::portable
