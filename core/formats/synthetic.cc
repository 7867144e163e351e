#include "core/formats/synthetic.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <span>
#include <vector>

#include "absl/container/fixed_array.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/npy.h"
#include "core/formats/output_file.h"
#include "core/formats/safetensors.h"
#include "core/kernels/kernels.h"
#include "core/partition/partition.h"

namespace rowcall {
namespace {

// SplitMix64, started at a hash of the seed and the row.
class RowBits {
 public:
  RowBits(uint64_t seed, int64_t row)
      : state_(Mix(Mix(seed + kStep) + static_cast<uint64_t>(row))) {}

  uint64_t Next() { return Mix(state_ += kStep); }

 private:
  static constexpr uint64_t kStep = 0x9e3779b97f4a7c15;
  static uint64_t Mix(uint64_t bits) {
    return HashKey(static_cast<int64_t>(bits));
  }

  uint64_t state_;
};

float Uniform(uint64_t bits) {
  return static_cast<float>(static_cast<int64_t>(bits) >> 40) * 0x1p-23F;
}

// The heads in 32 coin tosses, smoothed by two uniform terms. Its distribution
// is within 0.002 of the normal one, and it needs no logarithm, whose last bit
// would differ between C libraries.
float Normal(uint64_t bits) {
  constexpr float kScale = 0.34992711F / 65536;  // 1 / sqrt(32/4 + 2/12).
  const int heads = std::popcount(static_cast<uint32_t>(bits >> 32));
  const int noise =
      static_cast<int>(bits & 0xffff) - static_cast<int>(bits >> 16 & 0xffff);
  return static_cast<float>((heads - 16) * 65536 + noise) * kScale;
}

absl::Status Check(const SyntheticTable& table, int64_t rows) {
  constexpr size_t kWidest = size_t{1} << 24;
  const RowFormat& format = table.format;
  if (rows < 0) return InvalidArgument("a table cannot have {} rows", rows);
  if (format.width == 0 || format.width > kWidest) {
    return InvalidArgument("a row must have 1 to {} values, not {}", kWidest,
                           static_cast<int64_t>(format.width));
  }
  if (format.quantization == Quantization::kQ4 && format.width % 2 != 0) {
    return InvalidArgument("a q4 row needs an even number of values, not {}",
                           format.width);
  }
  if (table.init == Init::kNormal && !IsFloating(format.dtype)) {
    return InvalidArgument("normal rows need a floating type, not {}",
                           Name(format.dtype));
  }
  return absl::OkStatus();
}

absl::Status WriteRows(const SyntheticTable& table, int64_t rows,
                       const ByteSink& sink) {
  const auto row_bytes = static_cast<int64_t>(table.format.bytes());
  const int64_t batch = std::max<int64_t>(1, (1 << 20) / row_bytes);
  std::vector<std::byte> buffer;
  for (int64_t first = 0; first < rows; first += batch) {
    const int64_t count = std::min(batch, rows - first);
    buffer.resize(count * row_bytes);
    for (int64_t i = 0; i < count; ++i) {
      MakeSyntheticRow(table, first + i, &buffer[i * row_bytes]);
    }
    RETURN_IF_ERROR(sink(buffer));
  }
  return absl::OkStatus();
}

absl::Status WriteNpy(const SyntheticTable& table, int64_t rows,
                      const ByteSink& sink) {
  const RowFormat& format = table.format;
  if (format.quantization != Quantization::kNone) {
    return InvalidArgument(
        "a .npy file cannot say that its rows are {}; use .safetensors",
        Name(format.quantization));
  }
  ASSIGN_OR_RETURN(
      const std::string header,
      MakeNpyHeader(format.dtype, {rows, static_cast<int64_t>(format.width)}));
  RETURN_IF_ERROR(sink(std::as_bytes(std::span(header))));
  return WriteRows(table, rows, sink);
}

absl::Status WriteSafetensors(const SyntheticTable& table, int64_t rows,
                              const ByteSink& sink) {
  const RowFormat& format = table.format;
  SafetensorsWriter::Declaration tensor = {
      "embeddings", format.dtype, {rows, static_cast<int64_t>(format.width)}};
  std::map<std::string, std::string> metadata = {
      {"init", table.init == Init::kUniform ? "uniform" : "normal"},
      {"seed", std::to_string(table.seed)}};
  if (format.quantization != Quantization::kNone) {
    tensor.dtype = DType::kUInt8;
    tensor.shape[1] = static_cast<int64_t>(format.bytes());
    metadata["quantization:" + tensor.name] = Name(format.quantization);
  }
  ASSIGN_OR_RETURN(SafetensorsWriter writer,
                   SafetensorsWriter::Start({tensor}, metadata, sink));
  RETURN_IF_ERROR(WriteRows(table, rows, [&](std::span<const std::byte> bytes) {
    return writer.Write(bytes);
  }));
  return writer.Finish();
}

}  // namespace

void MakeSyntheticRow(const SyntheticTable& table, int64_t row,
                      std::byte* out) {
  const RowFormat& format = table.format;
  RowBits bits(table.seed, row);
  if (!IsFloating(format.dtype)) {
    const size_t size = SizeOf(format.dtype);
    const uint64_t mask = format.dtype == DType::kBool ? 1 : ~uint64_t{0};
    for (size_t i = 0; i < format.width; ++i) {
      const uint64_t value = bits.Next() & mask;
      std::memcpy(out + i * size, &value, size);
    }
    return;
  }

  absl::FixedArray<float, 1024> values(format.width);
  if (table.init == Init::kUniform) {
    for (float& value : values) value = Uniform(bits.Next());
  } else {
    for (float& value : values) value = Normal(bits.Next());
  }
  if (format.quantization != Quantization::kNone) {
    kernels::Quantize({values.data(), values.size()}, format, out);
  } else if (format.dtype == DType::kFloat32) {
    std::memcpy(out, values.data(), format.bytes());
  } else {
    const auto* address = reinterpret_cast<RowAddress>(values.data());
    kernels::Convert({.addresses = {&address, 1},
                      .slice = RowSlice::Whole({.width = format.width})},
                     format.dtype, out);
  }
}

absl::Status WriteSyntheticFile(const SyntheticTable& table, int64_t rows,
                                const std::string& path) {
  RETURN_IF_ERROR(Check(table, rows));
  const bool npy = path.ends_with(".npy");
  if (!npy && !path.ends_with(".safetensors")) {
    return InvalidArgument("{} must end in .npy or .safetensors", Quote(path));
  }
  return WriteFileAtomically(path, [&](const ByteSink& sink) {
    return npy ? WriteNpy(table, rows, sink)
               : WriteSafetensors(table, rows, sink);
  });
}

}  // namespace rowcall
