#include "rowcall/tensor.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <numeric>
#include <vector>

#include "core/partition/partition.h"
#include "core/table/table_data.h"
#include "core/tensor/copy.h"
#include "core/tensor/pages.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "rapidcheck/gtest.h"
#include "tests/unit/status_matchers.h"

namespace rowcall {
namespace {

using ::testing::ElementsAre;
using enum absl::StatusCode;
using Values = std::vector<int32_t>;

constexpr int64_t kMax = std::numeric_limits<int64_t>::max();

int64_t Count(const Dims& shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

// Holds 0, 1, 2, ... in row-major order.
Tensor Iota(const Dims& shape) {
  auto values = std::make_shared<Values>(Count(shape));
  std::iota(values->begin(), values->end(), 0);
  return Must(Tensor::Borrow(DType::kInt32, shape,
                             std::as_bytes(std::span(*values)), values));
}

std::byte* Out(Values& values) {
  return reinterpret_cast<std::byte*>(values.data());
}

Values Elements(const Tensor& tensor) {
  Values values(tensor.size());
  CopyElements(tensor, Out(values));
  return values;
}

Values Gather(const Tensor& tensor, const std::vector<int64_t>& rows) {
  Values values(rows.size() * tensor.size() / tensor.shape()[0]);
  EXPECT_THAT(GatherRows(tensor, rows, Out(values)), IsOk());
  return values;
}

int64_t Pick(int64_t low, int64_t high) {
  return *rc::gen::resize(100, rc::gen::inRange(low, high + 1));
}

// An array that knows nothing of strides: each view is made by copying.
struct Model {
  Dims shape;
  Values values;

  // The array of `new_shape` whose element at `i` is this one's at `source(i)`.
  template <typename Source>
  Model Remap(const Dims& new_shape, Source source) const {
    Model result = {new_shape, Values(Count(new_shape))};
    for (int64_t flat = 0; flat < std::ssize(result.values); ++flat) {
      Dims index(new_shape.size());
      for (int64_t axis = std::ssize(index) - 1, rest = flat; axis >= 0;
           --axis) {
        index[axis] = rest % new_shape[axis];
        rest /= new_shape[axis];
      }
      source(index);
      int64_t from = 0;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        from = from * shape[axis] + index[axis];
      }
      result.values[flat] = values[from];
    }
    return result;
  }
};

void ApplyRandomView(Tensor& tensor, Model& model) {
  const int axis = Pick(0, tensor.rank() - 1);
  const int64_t size = model.shape[axis];
  Dims shape = model.shape;
  const int64_t kind = Pick(0, 3);
  if (kind == 0) {
    tensor = Must(tensor.Flip(axis));
    model = model.Remap(shape, [&](Dims& i) { i[axis] = size - 1 - i[axis]; });
  } else if (kind == 1) {
    const int other = Pick(0, tensor.rank() - 1);
    tensor = Must(tensor.Transpose(axis, other));
    std::swap(shape[axis], shape[other]);
    model = model.Remap(shape, [&](Dims& i) { std::swap(i[axis], i[other]); });
  } else if (kind == 2 && size > 0 && tensor.rank() > 1) {
    const int64_t index = Pick(0, size - 1);
    tensor = Must(tensor.Select(axis, index));
    shape.erase(shape.begin() + axis);
    model =
        model.Remap(shape, [&](Dims& i) { i.insert(i.begin() + axis, index); });
  } else {
    const int64_t begin = Pick(0, size / 2);
    const int64_t end = Pick(size / 2, size);
    const int64_t step = Pick(1, 3);
    tensor = Must(tensor.Slice(axis, begin, end, step));
    shape[axis] = (end - begin + step - 1) / step;
    model =
        model.Remap(shape, [&](Dims& i) { i[axis] = begin + i[axis] * step; });
  }
}

RC_GTEST_PROP(TensorTest, RandomViewsMatchAPlainModel, ()) {
  Dims shape = {Pick(1, 150)};  // Past one block of the copier.
  for (int64_t more = Pick(0, 3); more > 0; --more) shape.push_back(Pick(1, 4));
  Tensor tensor = Iota(shape);
  Model model = {shape, Elements(tensor)};
  for (int64_t views = Pick(1, 5); views > 0; --views) {
    ApplyRandomView(tensor, model);
  }
  RC_ASSERT(tensor.shape() == model.shape);
  RC_ASSERT(Elements(tensor) == model.values);
  RC_ASSERT(Elements(Must(tensor.Clone())) == model.values);
  const auto out_of_step = [](int32_t a, int32_t b) { return b != a + 1; };
  RC_ASSERT(tensor.IsContiguous() ==
            (std::ranges::adjacent_find(model.values, out_of_step) ==
             model.values.end()));

  if (model.shape[0] == 0) return;
  std::vector<int64_t> rows(Pick(0, 80));
  for (int64_t& row : rows) row = Pick(0, model.shape[0] - 1);
  shape = model.shape;
  shape[0] = std::ssize(rows);
  RC_ASSERT(Gather(tensor, rows) ==
            model.Remap(shape, [&](Dims& i) { i[0] = rows[i[0]]; }).values);
}

RC_GTEST_PROP(TensorTest, AsStridedAcceptsExactlyTheViewsThatFit, ()) {
  const Dims shape = {Pick(1, 4), Pick(1, 4)};
  const Dims strides = {Pick(-20, 20), Pick(-20, 20)};
  const int64_t offset = Pick(-4, 68);
  bool fits = true;
  for (int64_t i = 0; i < shape[0]; ++i) {
    for (int64_t j = 0; j < shape[1]; ++j) {
      const int64_t at = offset + i * strides[0] + j * strides[1];
      fits &= at >= 0 && at + 4 <= 64;
    }
  }
  RC_ASSERT(Iota({16}).AsStrided(DType::kInt32, shape, strides, offset).ok() ==
            fits);
}

TEST(TensorTest, OverlappingAndFlippedViewsGatherAsTheirCopiesDo) {
  const Tensor overlapping =
      Must(Iota({3, 5, 5}).AsStrided(DType::kInt32, {3, 3, 3}, {20, 12, 4}, 0));
  const Tensor flipped = Must(Must(overlapping.Flip(0)).Flip(2));
  EXPECT_THAT(Gather(overlapping, {1}),
              ElementsAre(5, 6, 7, 8, 9, 10, 11, 12, 13));
  EXPECT_THAT(Gather(flipped, {0}),
              ElementsAre(12, 11, 10, 15, 14, 13, 18, 17, 16));
  for (const Tensor& view : {overlapping, flipped}) {
    const Tensor copy = Must(view.Clone());
    EXPECT_FALSE(view.IsContiguous());
    EXPECT_TRUE(copy.IsContiguous());
    EXPECT_EQ(Gather(view, {2, 0, 1, 2}), Gather(copy, {2, 0, 1, 2}));
  }
}

TEST(TensorTest, RefusesViewsWhoseArithmeticWouldOverflow) {
  const Tensor base = Iota({4});
  EXPECT_THAT(base.AsStrided(DType::kInt32, {5}, {int64_t{1} << 62}, 0),
              Fails(kOutOfRange, "reaches outside its 16 bytes"));
  EXPECT_THAT(base.AsStrided(DType::kInt32, {2, 2}, {kMax, kMax}, 2),
              Fails(kOutOfRange, "reaches outside"));
  EXPECT_THAT(base.AsStrided(DType::kInt32, {kMax, 2}, {0, 0}, 0),
              Fails(kInvalidArgument, "too large"));
  EXPECT_THAT(base.AsStrided(DType::kInt32, {-1}, {4}, 0),
              Fails(kInvalidArgument, "negative"));
  EXPECT_THAT(Elements(Must(base.Slice(0, 1, 4, kMax))), ElementsAre(1));
}

TEST(TensorTest, RefusesBadArguments) {
  const Tensor base = Iota({2, 3});
  EXPECT_THAT(base.Slice(1, 0, 4), Fails(kOutOfRange, "[0, 4)"));
  EXPECT_THAT(base.Slice(0, 0, 1, 0), Fails(kInvalidArgument, "step"));
  EXPECT_THAT(base.Select(0, 2), Fails(kOutOfRange, "no index 2"));
  EXPECT_THAT(base.Flip(2), Fails(kInvalidArgument, "no axis 2"));
  EXPECT_THAT(GatherRows(base, Dims{0, -1}, nullptr),
              Fails(kOutOfRange, "no row -1"));
  EXPECT_THAT(Tensor::Borrow(DType::kInt32, {5}, base.bytes()),
              Fails(kInvalidArgument, "takes 20 bytes, not 24"));
  EXPECT_THAT(Tensor::MapFile("/"),
              Fails(kInvalidArgument, "not a regular file"));
}

TEST(PagesTest, AreZeroedAndAlignedForHugePages) {
  constexpr size_t kHugePage = size_t{2} << 20;
  Pages pages;
  pages = Must(Pages::Allocate(kHugePage + 5));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(pages.data()) % kHugePage, 0);
  EXPECT_EQ(pages.data()[pages.size() - 1], std::byte{0});
  EXPECT_EQ(Must(Pages::Allocate(0)).size(), 0);
  EXPECT_THAT(Pages::Allocate(~size_t{0}),
              Fails(kResourceExhausted, "cannot allocate"));
}

RC_GTEST_PROP(TableDataTest, PartsReadAsTheWholeTableDoes, (bool div)) {
  const Tensor whole = Iota({Pick(1, 40), 3});
  const int parts = Pick(1, 12);
  TableData data = {.parts_strategy = div ? Strategy::kDiv : Strategy::kMod};
  const Partition partition(data.parts_strategy, parts, whole.shape()[0]);
  for (int i = 0; i < parts; ++i) {
    const int64_t count = partition.BaseRowsOf(i);
    const int64_t first = count == 0 ? 0 : partition.IdAt({i, 0});
    const int64_t end = count == 0 ? 0 : partition.IdAt({i, count - 1}) + 1;
    data.parts.push_back(Must(whole.Slice(0, first, end, div ? 1 : parts)));
  }
  RC_ASSERT(Must(Inspect("t", data)).rows == whole.shape()[0]);

  std::vector<int64_t> rows(Pick(0, 30));
  for (int64_t& row : rows) row = Pick(0, whole.shape()[0] - 1);
  Values values(rows.size() * 3);
  RC_ASSERT(ReadRows(data, rows, Out(values)).ok());
  RC_ASSERT(values == Gather(whole, rows));
  RC_ASSERT(!ReadRows(data, Dims{whole.shape()[0]}, nullptr).ok());
}

TEST(TableDataTest, RefusesWhatDoesNotFitTogether) {
  const auto refuses = [](const TableData& data, const char* text) {
    EXPECT_THAT(Inspect("t", data), Fails(kInvalidArgument, text));
  };
  refuses({.parts = {Iota({2, 3}), Iota({3, 3})}},
          "table \"t\": part 0 has 2 rows, but the mod strategy puts 3 there");
  refuses({.parts = {Iota({2, 3}), Iota({2, 4})}}, "part 1 is int32 [2, 4]");
  refuses({}, "no tensor");
  refuses({.parts = {Iota({})}}, "scalar");
  refuses({.parts = {Iota({2, 0})}}, "hold no values");
  refuses({.parts = {Iota({2, 9})}, .quantization = Quantization::kQ8},
          "these are int32 [2, 9]");

  const Dims ends = {2, 1};
  const Tensor numbers =
      Must(Tensor::Borrow(DType::kInt64, {2}, std::as_bytes(std::span(ends))));
  refuses({.parts = {Iota({3})}, .keys = {KeyType::kInteger, numbers}},
          "3 rows but 2 keys");
  refuses(
      {.parts = {Iota({2})}, .keys = {KeyType::kString, numbers, Iota({1})}},
      "string keys fall");
  for (const char* name : {"", "../x", ".x", "a b"}) {
    EXPECT_THAT(Inspect(name, {.parts = {Iota({1})}}),
                Fails(kInvalidArgument, "a name must be"));
  }
}

}  // namespace
}  // namespace rowcall
