// The order of the float32 operations here decides ties, so it must stay as it
// is for the bytes to match PyTorch's.

#include <algorithm>
#include <bit>

#include "core/kernels/kernels.h"
#include "core/kernels/scalar.h"

namespace rowcall::kernels {
namespace {

// The nearest code in [0, top], ties to even. NaN gives 0.
uint8_t Code(float value, float top) {
  const float clamped = std::min(std::max(0.0F, value), top);
  // The sum has no fraction bits, so the addition does the rounding.
  return static_cast<uint8_t>(std::bit_cast<uint32_t>(clamped + 0x1p23F));
}

void PackQ8(std::span<const float> row, float low, float high, std::byte* out) {
  const float range = high - low;
  const float inverse = 255 / (range + 1e-8F);
  for (const float value : row) {
    *out++ = std::byte{Code((value - low) * inverse, 255)};
  }
  Write(range / 255, out, 0);
  Write(low, out, 1);
}

void PackQ4(std::span<const float> row, float low, float high, std::byte* out) {
  // Codes are measured against the scale and bias as they will be stored.
  const float bias = FromFloat16(ToFloat16(low));
  float scale = FromFloat16(ToFloat16((high - bias) / 15));
  if (scale == 0) scale = 1;
  const float inverse = 1 / scale;
  for (size_t i = 0; i < row.size(); i += 2) {
    *out++ =
        static_cast<std::byte>(Code((row[i] - bias) * inverse, 15) |
                               Code((row[i + 1] - bias) * inverse, 15) << 4);
  }
  Write(ToFloat16(scale), out, 0);
  Write(ToFloat16(bias), out, 1);
}

}  // namespace

void Quantize(std::span<const float> values, const RowFormat& format,
              std::byte* out) {
  const auto pack = format.quantization == Quantization::kQ8 ? PackQ8 : PackQ4;
  for (size_t at = 0; at < values.size(); at += format.width) {
    const std::span<const float> row = values.subspan(at, format.width);
    float low = row[0];
    float high = row[0];
    for (const float value : row) {
      low = std::min(low, value);
      high = std::max(high, value);
    }
    pack(row, low, high, out);
    out += format.bytes();
  }
}

}  // namespace rowcall::kernels
