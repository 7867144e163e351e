#include "core/tensor/copy.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall {
namespace {

// Copies rows of a tensor that is not empty. A row is a grid of runs, each of
// them contiguous. One run is copied for a whole block of rows before the next,
// so that in Fortran order neighbouring rows share the cache lines they read.
class RowCopier {
 public:
  static constexpr size_t kBlockRows = 64;

  explicit RowCopier(const Tensor& tensor)
      : tensor_(tensor),
        row_bytes_(tensor.size() / tensor.shape()[0] * SizeOf(tensor.dtype())),
        run_bytes_(SizeOf(tensor.dtype())),
        run_axis_(tensor.rank()) {
    for (; run_axis_ > 1; --run_axis_) {
      const int64_t size = tensor.shape()[run_axis_ - 1];
      if (size != 1 && tensor.strides()[run_axis_ - 1] != run_bytes_) break;
      run_bytes_ *= size;
    }
  }

  // Returns the end of what it wrote.
  std::byte* CopyBlock(std::span<const int64_t> rows, std::byte* out) const {
    CopyAxis(1, rows, tensor_.data(), out);
    return out + rows.size() * row_bytes_;
  }

 private:
  // `from` is a place in row 0, and `out` the same place in the first copy.
  // Returns the place after it in that copy.
  std::byte* CopyAxis(int axis, std::span<const int64_t> rows,
                      const std::byte* from, std::byte* out) const {
    if (axis < run_axis_) {
      for (int64_t i = 0; i < tensor_.shape()[axis]; ++i) {
        out = CopyAxis(axis + 1, rows, from + i * tensor_.strides()[axis], out);
      }
      return out;
    }
    // With a constant size, memcpy is a single move.
    switch (run_bytes_) {
      case 2:
        return CopyRuns(2, rows, from, out);
      case 4:
        return CopyRuns(4, rows, from, out);
      case 8:
        return CopyRuns(8, rows, from, out);
      default:
        return CopyRuns(run_bytes_, rows, from, out);
    }
  }

  [[gnu::always_inline]] std::byte* CopyRuns(size_t bytes,
                                             std::span<const int64_t> rows,
                                             const std::byte* from,
                                             std::byte* out) const {
    const int64_t stride = tensor_.strides()[0];
    const size_t row_bytes = row_bytes_;
    for (size_t i = 0; i < rows.size(); ++i) {
      std::memcpy(out + i * row_bytes, from + rows[i] * stride, bytes);
    }
    return out + bytes;
  }

  const Tensor& tensor_;
  size_t row_bytes_;
  int64_t run_bytes_;
  int run_axis_;  // This axis and those after it make up a run.
};

}  // namespace

void CopyElements(const Tensor& tensor, std::byte* out) {
  if (tensor.size() == 0) return;
  if (tensor.IsContiguous()) {
    std::memcpy(out, tensor.data(), tensor.bytes().size());
    return;
  }
  const RowCopier copier(tensor);
  const auto rows = static_cast<size_t>(tensor.shape()[0]);
  std::array<int64_t, RowCopier::kBlockRows> block;
  for (size_t first = 0; first < rows; first += block.size()) {
    std::iota(block.begin(), block.end(), first);
    out = copier.CopyBlock({block.data(), std::min(block.size(), rows - first)},
                           out);
  }
}

absl::Status GatherRows(const Tensor& tensor, std::span<const int64_t> rows,
                        std::byte* out) {
  if (tensor.rank() == 0) return InvalidArgument("a scalar has no rows");
  for (const int64_t row : rows) {
    if (row < 0 || row >= tensor.shape()[0]) {
      return OutOfRange("a tensor of shape {} has no row {}",
                        FormatShape(tensor.shape()), row);
    }
  }
  if (tensor.size() == 0) return absl::OkStatus();
  const RowCopier copier(tensor);
  while (!rows.empty()) {
    const size_t count = std::min(rows.size(), RowCopier::kBlockRows);
    out = copier.CopyBlock(rows.first(count), out);
    rows = rows.subspan(count);
  }
  return absl::OkStatus();
}

void Evict(const Tensor& tensor) {
  if (!tensor.IsMapped() || tensor.size() == 0) return;
  const std::byte* begin = tensor.data();
  const std::byte* end = begin + SizeOf(tensor.dtype());
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t reach = (tensor.shape()[axis] - 1) * tensor.strides()[axis];
    (reach < 0 ? begin : end) += reach;
  }
  begin -= reinterpret_cast<uintptr_t>(begin) % getpagesize();
  madvise(const_cast<std::byte*>(begin), end - begin, MADV_DONTNEED);
}

}  // namespace rowcall
