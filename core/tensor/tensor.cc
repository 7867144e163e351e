#include "rowcall/tensor.h"

#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/tensor/copy.h"
#include "core/tensor/mapped_file.h"
#include "core/tensor/pages.h"
#include "core/tensor/shape.h"

namespace rowcall {
namespace {

absl::Status CheckAxis(const Tensor& tensor, int axis) {
  if (axis >= 0 && axis < tensor.rank()) return absl::OkStatus();
  return InvalidArgument("a tensor of shape {} has no axis {}",
                         FormatShape(tensor.shape()), axis);
}

// Whether every element of a view that is not empty lies in [0, limit).
bool Fits(const Tensor& view, int64_t limit) {
  int64_t lowest = view.offset();
  int64_t highest = view.offset();
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t stride = view.strides()[axis];
    int64_t& end = stride < 0 ? lowest : highest;
    int64_t reach = 0;
    if (__builtin_mul_overflow(view.shape()[axis] - 1, stride, &reach) ||
        __builtin_add_overflow(end, reach, &end)) {
      return false;
    }
  }
  return lowest >= 0 &&
         highest <= limit - static_cast<int64_t>(SizeOf(view.dtype()));
}

}  // namespace

absl::StatusOr<Tensor> Tensor::Borrow(DType dtype, Dims shape,
                                      std::span<const std::byte> bytes,
                                      std::shared_ptr<const void> owner) {
  ASSIGN_OR_RETURN(const int64_t needed, ByteSize(SizeOf(dtype), shape));
  if (std::cmp_not_equal(needed, bytes.size())) {
    return InvalidArgument("{} of shape {} takes {} bytes, not {}", Name(dtype),
                           FormatShape(shape), needed, bytes.size());
  }
  Tensor tensor;
  tensor.owner_ = std::move(owner);
  tensor.storage_ = bytes;
  tensor.strides_ = RowMajorStrides(SizeOf(dtype), shape);
  tensor.shape_ = std::move(shape);
  tensor.dtype_ = dtype;
  return tensor;
}

absl::StatusOr<Tensor> Tensor::MapFile(const std::string& path) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  ASSIGN_OR_RETURN(
      Tensor tensor,
      Borrow(DType::kUInt8, {std::ssize(file.bytes)}, file.bytes, file.owner));
  tensor.mapped_ = file.owner != nullptr;
  return tensor;
}

int64_t Tensor::size() const {
  int64_t elements = 1;
  for (const int64_t size : shape_) elements *= size;
  return elements;
}

bool Tensor::IsContiguous() const {
  if (size() == 0) return true;
  auto expected = static_cast<int64_t>(SizeOf(dtype_));
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape_[axis] != 1 && strides_[axis] != expected) return false;
    expected *= shape_[axis];
  }
  return true;
}

absl::StatusOr<Tensor> Tensor::AsStrided(DType dtype, Dims shape, Dims strides,
                                         int64_t offset) const {
  RETURN_IF_ERROR(ByteSize(SizeOf(dtype), shape).status());
  if (strides.size() != shape.size()) {
    return InvalidArgument("shape {} and strides {} differ in length",
                           FormatShape(shape), FormatShape(strides));
  }
  Tensor view = *this;
  view.dtype_ = dtype;
  view.shape_ = std::move(shape);
  view.strides_ = std::move(strides);
  view.offset_ = offset;
  const auto limit = static_cast<int64_t>(storage_.size());
  if (offset < 0 || offset > limit || (view.size() > 0 && !Fits(view, limit))) {
    return OutOfRange(
        "{} of shape {} with byte strides {} at offset {} reaches outside its "
        "{} bytes of storage",
        Name(dtype), FormatShape(view.shape_), FormatShape(view.strides_),
        offset, limit);
  }
  return view;
}

// Only strides that lead to an element have been checked, so the views below
// do no arithmetic on those of an empty tensor or of an axis of size 1.

absl::StatusOr<Tensor> Tensor::Slice(int axis, int64_t begin, int64_t end,
                                     int64_t step) const {
  RETURN_IF_ERROR(CheckAxis(*this, axis));
  if (step <= 0) {
    return InvalidArgument("a slice's step must be positive, not {}", step);
  }
  if (begin < 0 || begin > end || end > shape_[axis]) {
    return OutOfRange("[{}, {}) is not a range of axis {} of shape {}", begin,
                      end, axis, FormatShape(shape_));
  }
  Tensor view = *this;
  view.shape_[axis] = begin == end ? 0 : (end - begin - 1) / step + 1;
  if (view.size() == 0) return view;
  view.offset_ += begin * strides_[axis];
  if (view.shape_[axis] > 1) view.strides_[axis] *= step;
  return view;
}

absl::StatusOr<Tensor> Tensor::Select(int axis, int64_t index) const {
  RETURN_IF_ERROR(CheckAxis(*this, axis));
  if (index < 0 || index >= shape_[axis]) {
    return OutOfRange("axis {} of shape {} has no index {}", axis,
                      FormatShape(shape_), index);
  }
  ASSIGN_OR_RETURN(Tensor view, Slice(axis, index, index + 1));
  view.shape_.erase(view.shape_.begin() + axis);
  view.strides_.erase(view.strides_.begin() + axis);
  return view;
}

absl::StatusOr<Tensor> Tensor::Transpose(int axis, int other_axis) const {
  RETURN_IF_ERROR(CheckAxis(*this, axis));
  RETURN_IF_ERROR(CheckAxis(*this, other_axis));
  Tensor view = *this;
  std::swap(view.shape_[axis], view.shape_[other_axis]);
  std::swap(view.strides_[axis], view.strides_[other_axis]);
  return view;
}

absl::StatusOr<Tensor> Tensor::Flip(int axis) const {
  RETURN_IF_ERROR(CheckAxis(*this, axis));
  Tensor view = *this;
  if (size() == 0 || shape_[axis] == 1) return view;
  view.offset_ += (shape_[axis] - 1) * strides_[axis];
  view.strides_[axis] = -strides_[axis];
  return view;
}

absl::StatusOr<Tensor> Tensor::Clone() const {
  ASSIGN_OR_RETURN(Pages pages, Pages::Allocate(size() * SizeOf(dtype_)));
  CopyElements(*this, pages.data());
  const std::span<const std::byte> copy(pages.data(), pages.size());
  return Borrow(dtype_, shape_, copy,
                std::make_shared<Pages>(std::move(pages)));
}

}  // namespace rowcall
