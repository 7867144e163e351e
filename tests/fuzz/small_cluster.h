// Small tables of every kind, for fuzzers to look rows up in.

#ifndef ROWCALL_TESTS_FUZZ_SMALL_CLUSTER_H_
#define ROWCALL_TESTS_FUZZ_SMALL_CLUSTER_H_

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/kernels/kernels.h"
#include "core/storage/table_info.h"
#include "core/table/snapshot.h"

namespace rowcall {

inline void Require(bool holds, std::string_view promise) {
  if (holds) return;
  std::cerr << "broken: " << promise << "\n";
  std::abort();
}

template <typename T>
Tensor TensorOf(DType dtype, const Dims& shape, std::vector<T> values) {
  const auto owner = std::make_shared<std::vector<T>>(std::move(values));
  return Tensor::Borrow(dtype, shape, std::as_bytes(std::span(*owner)), owner)
      .value();
}

inline TableData SmallTable(const TableInfo& info) {
  const RowFormat format = FormatOf(info);
  std::vector<float> values(info.rows * format.width);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>(i * 37 % 29) / 8 - 2;
  }
  std::vector<std::byte> rows(info.rows * format.bytes(), std::byte{1});
  Dims shape = info.row_shape;
  DType stored = info.dtype;
  if (info.quantization != Quantization::kNone) {
    kernels::Quantize(values, format, rows.data());
    shape = {static_cast<int64_t>(format.bytes())};
    stored = DType::kUInt8;
  } else if (IsFloating(info.dtype) && !values.empty()) {
    const auto all = reinterpret_cast<RowAddress>(values.data());
    kernels::Convert({{&all, 1}, RowSlice::Whole({.width = values.size()})},
                     info.dtype, rows.data());
  }
  shape.insert(shape.begin(), info.rows);

  TableData data = {.parts = {TensorOf(stored, shape, std::move(rows))},
                    .quantization = info.quantization,
                    .keys = {.type = info.key_type}};
  if (info.key_type == KeyType::kInteger) {
    data.keys.numbers =
        TensorOf<int64_t>(DType::kInt64, {5}, {-1, 0, 2, 3, INT64_MIN});
  } else if (info.key_type == KeyType::kString) {
    data.keys.numbers = TensorOf<int64_t>(DType::kInt64, {5}, {0, 1, 2, 3, 4});
    data.keys.text =
        TensorOf<char>(DType::kUInt8, {4}, {'a', 'b', '1', '\xff'});
  }
  return data;
}

// Each shard's snapshot of tables that are named "a", "b" and so on.
inline std::vector<std::shared_ptr<const Snapshot>> SmallCluster(
    const Layout& layout) {
  const std::vector<TableInfo> kinds = {
      {.rows = 7, .row_shape = {2}},
      {.rows = 7, .row_shape = {19}},
      {.rows = 7},
      {.rows = 2, .row_shape = {2, 5}},
      {.rows = 0, .row_shape = {2}},
      {.rows = 4, .row_shape = {25'000}},  // A few fill a shard's response.
      {.dtype = DType::kFloat16, .rows = 7, .row_shape = {4}},
      {.dtype = DType::kBFloat16, .rows = 7, .row_shape = {17}},
      {.dtype = DType::kFloat64, .rows = 7, .row_shape = {1}},
      {.dtype = DType::kInt64, .rows = 7, .row_shape = {3}},
      {.dtype = DType::kBool, .rows = 7, .row_shape = {3}},
      {.quantization = Quantization::kQ8, .rows = 7, .row_shape = {5}},
      {.quantization = Quantization::kQ4, .rows = 7, .row_shape = {18}},
      {.key_type = KeyType::kInteger, .rows = 5, .row_shape = {4}},
      {.key_type = KeyType::kString, .rows = 5, .row_shape = {1}},
      {.quantization = Quantization::kQ4,
       .key_type = KeyType::kString,
       .rows = 5,
       .row_shape = {4}}};
  std::map<std::string, TableData> tables;
  char name = 'a';
  for (const TableInfo& kind : kinds) tables[{name++}] = SmallTable(kind);

  std::vector<std::shared_ptr<const Snapshot>> shards(layout.shards);
  for (int shard = 0; shard < layout.shards; ++shard) {
    shards[shard] = LoadSnapshot(tables, {layout, shard}).value();
  }
  return shards;
}

}  // namespace rowcall

#endif  // ROWCALL_TESTS_FUZZ_SMALL_CLUSTER_H_
