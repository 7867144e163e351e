// The kernels of kernels.h as plain loops. kernels.cc falls back on them for
// what its vector code does not cover: float64 and integer rows, very narrow
// slices, norms other than 2, and CPUs with neither AVX2 nor NEON.

#ifndef ROWCALL_CORE_KERNELS_PORTABLE_H_
#define ROWCALL_CORE_KERNELS_PORTABLE_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/kernels/kernels.h"
#include "core/kernels/row_format.h"
#include "core/kernels/sift.h"
#include "rowcall/dtype.h"

namespace rowcall::kernels::portable {

void Gather(std::span<const RowAddress> addresses, const RowSlice& slice,
            std::byte* out);

void Convert(const Rows& rows, DType dtype, std::byte* out);

void Pool(const Rows& rows, Reduction reduction,
          std::span<const uint32_t> lengths, std::span<const float> weights,
          std::byte* out);

void Score(const Rows& rows, bool cosine, std::span<const uint32_t> lengths,
           std::span<const float> vectors, std::byte* out);

size_t Sift(std::span<const RowAddress> rows, const RowFormat& format,
            const Probes& probes, std::span<const double> floors, Hit* out);

void Combine(Reduction reduction, DType dtype, const std::byte* values,
             size_t count, std::byte* totals);

}  // namespace rowcall::kernels::portable

#endif  // ROWCALL_CORE_KERNELS_PORTABLE_H_
