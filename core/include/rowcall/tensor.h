#ifndef ROWCALL_TENSOR_H_
#define ROWCALL_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "rowcall/dtype.h"

namespace rowcall {

// A shape, or the strides that go with one.
using Dims = absl::InlinedVector<int64_t, 4>;

// A read-only strided view of bytes: the element at index `i` lies at
// `offset() + dot(i, strides())` in its storage. Strides are in bytes and may
// be zero, negative or unaligned.
//
// Copies and views are cheap and share the storage, which lives as long as any
// of them. All methods are thread-safe.
class Tensor {
 public:
  // An empty float32 tensor of shape [0].
  Tensor() = default;

  // Views `bytes` in row-major order; their size must match. `owner`, if any,
  // is kept alive with the views. Without one, `bytes` must outlive them.
  static absl::StatusOr<Tensor> Borrow(DType dtype, Dims shape,
                                       std::span<const std::byte> bytes,
                                       std::shared_ptr<const void> owner = {});

  // Maps a whole file as a uint8 tensor of rank 1.
  static absl::StatusOr<Tensor> MapFile(const std::string& path);

  DType dtype() const { return dtype_; }
  const Dims& shape() const { return shape_; }
  const Dims& strides() const { return strides_; }
  int64_t offset() const { return offset_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t size() const;  // The number of elements.
  bool IsContiguous() const;
  bool IsMapped() const { return mapped_; }

  // The address of the first element.
  const std::byte* data() const { return storage_.data() + offset_; }

  // The elements of a contiguous tensor, as bytes or as an aligned `T`.
  std::span<const std::byte> bytes() const {
    return {data(), static_cast<size_t>(size()) * SizeOf(dtype_)};
  }
  template <typename T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(data()), bytes().size() / sizeof(T)};
  }

  // Any view of the same storage, `offset` bytes from the storage's start.
  // Fails if an element would lie outside it.
  absl::StatusOr<Tensor> AsStrided(DType dtype, Dims shape, Dims strides,
                                   int64_t offset) const;

  // Indices `begin`, `begin + step`, ... below `end` of one axis. Needs
  // `0 <= begin <= end <= shape()[axis]` and a positive step.
  absl::StatusOr<Tensor> Slice(int axis, int64_t begin, int64_t end,
                               int64_t step = 1) const;
  absl::StatusOr<Tensor> Select(int axis, int64_t index) const;
  absl::StatusOr<Tensor> Transpose(int axis, int other_axis) const;
  absl::StatusOr<Tensor> Flip(int axis) const;

  // A contiguous copy that owns its storage.
  absl::StatusOr<Tensor> Clone() const;

 private:
  std::shared_ptr<const void> owner_;
  std::span<const std::byte> storage_;
  Dims shape_ = {0};
  Dims strides_ = {4};
  int64_t offset_ = 0;
  DType dtype_ = DType::kFloat32;
  bool mapped_ = false;
};

}  // namespace rowcall

#endif  // ROWCALL_TENSOR_H_
