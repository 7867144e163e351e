// The kernel behind top-k. It scores rows against several vectors at once, and
// reports only the scores that could be among the best.

#ifndef ROWCALL_CORE_KERNELS_SIFT_H_
#define ROWCALL_CORE_KERNELS_SIFT_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/kernels/row_format.h"

namespace rowcall::kernels {

// A batch of vectors, in the forms that Sift() reads. It borrows `given`.
struct Probes {
  // From this many on, a row's value is multiplied with many vectors' at once,
  // as in a product of matrices.
  static constexpr size_t kMany = 10;
  static constexpr size_t kGroup = 32;

  Probes(std::span<const float> given, size_t width, bool cosine);

  std::span<const float> given;
  size_t count;
  bool cosine;
  // Of length 1 for a cosine. Few lie end to end. Many lie in groups, each of
  // which has its vectors' first values, then their second, and so on.
  std::vector<float> arranged;
};

struct Hit {
  double score;
  uint32_t row;
  uint32_t vector;
};

// Writes a hit for each row and vector whose score is not below that vector's
// floor, which a NaN on either side never is. Returns how many there are. `out`
// must have room for all pairs, and no row may be missing.
//
// A score's bits depend on the row, the vector and whether there are many, but
// not on the other rows. So they are the same however a table is sharded.
size_t Sift(std::span<const RowAddress> rows, const RowFormat& format,
            const Probes& probes, std::span<const double> floors, Hit* out);

}  // namespace rowcall::kernels

#endif  // ROWCALL_CORE_KERNELS_SIFT_H_
