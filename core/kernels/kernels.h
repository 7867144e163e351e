// The loops that read rows, each dispatched at run time to the best
// instruction set that the CPU has. They take row addresses and so know nothing
// of ids, keys or versions. Outputs may have any alignment and are written
// exactly: no byte before or after them is touched. No byte outside a row is
// read.

#ifndef ROWCALL_CORE_KERNELS_KERNELS_H_
#define ROWCALL_CORE_KERNELS_KERNELS_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/kernels/row_format.h"
#include "rowcall/dtype.h"

namespace rowcall::kernels {

// Scales a row down to `max_norm` if its norm is larger.
struct Clip {
  double max_norm = 0;   // 0 turns clipping off.
  double norm_type = 2;  // Positive; infinity takes the largest magnitude.
};

// kMax does not depend on order: any NaN gives the quiet NaN, and -0 < +0.
enum class Reduction : uint8_t { kSum, kMax };

// Rows to read: first sliced, then clipped.
struct Rows {
  std::span<const RowAddress> addresses;
  RowSlice slice;
  Clip clip;
};

// Copies each row's slice as stored, in the format `slice.Gathered()`. A
// missing row gives zero bytes.
void Gather(std::span<const RowAddress> addresses, const RowSlice& slice,
            std::byte* out);

// Writes each row, of any type, as the floating type `dtype`, rounding to
// nearest even. A missing row gives zeros.
void Convert(const Rows& rows, DType dtype, std::byte* out);

// Reduces each run of `lengths[i]` floating rows to one row of the accumulator
// type. `weights` is empty or has one for each row, and is empty for kMax.
// Missing rows are left out; a run without rows gives 0, or -inf for kMax.
void Pool(const Rows& rows, Reduction reduction,
          std::span<const uint32_t> lengths, std::span<const float> weights,
          std::byte* out);

// Scores run `i` of `lengths[i]` floating rows against the `i`th of `vectors`,
// writing one value of the accumulator type for each row. A missing row scores
// 0, as does a cosine with a zero vector.
void Score(const Rows& rows, bool cosine, std::span<const uint32_t> lengths,
           std::span<const float> vectors, std::byte* out);

// Reduces `count` values at `values` into those at `totals`, element by
// element. `dtype` is float32 or float64.
void Combine(Reduction reduction, DType dtype, const std::byte* values,
             size_t count, std::byte* totals);

// Packs rows of `format.width` values, byte for byte as PyTorch's
// `embedding_bag_byte_prepack` and `embedding_bag_4bit_prepack` do.
void Quantize(std::span<const float> values, const RowFormat& format,
              std::byte* out);

}  // namespace rowcall::kernels

#endif  // ROWCALL_CORE_KERNELS_KERNELS_H_
