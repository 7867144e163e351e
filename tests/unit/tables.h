// Small tables for tests.

#ifndef ROWCALL_TESTS_UNIT_TABLES_H_
#define ROWCALL_TESTS_UNIT_TABLES_H_

#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "core/table/table_data.h"
#include "tests/unit/status_matchers.h"

namespace rowcall {

template <typename T>
Tensor MakeTensor(DType dtype, Dims shape, std::vector<T> values) {
  auto owner = std::make_shared<std::vector<T>>(std::move(values));
  return Must(Tensor::Borrow(dtype, std::move(shape),
                             std::as_bytes(std::span(*owner)), owner));
}

// Float32 rows whose values count up from `first`.
inline TableData CountingTable(int64_t rows, int64_t width, float first = 0) {
  std::vector<float> values(rows * width);
  std::iota(values.begin(), values.end(), first);
  return {
      .parts = {MakeTensor(DType::kFloat32, {rows, width}, std::move(values))}};
}

inline Keys IntegerKeys(const std::vector<int64_t>& keys) {
  return {KeyType::kInteger,
          MakeTensor(DType::kInt64, {std::ssize(keys)}, keys)};
}

inline Keys StringKeys(const std::vector<std::string>& keys) {
  std::vector<int64_t> ends;
  std::vector<char> text;
  for (const std::string& key : keys) {
    text.insert(text.end(), key.begin(), key.end());
    ends.push_back(std::ssize(text));
  }
  return {KeyType::kString, MakeTensor(DType::kInt64, {std::ssize(ends)}, ends),
          MakeTensor(DType::kUInt8, {std::ssize(text)}, text)};
}

inline std::vector<float> Floats(const Tensor& tensor) {
  return {tensor.values<float>().begin(), tensor.values<float>().end()};
}

}  // namespace rowcall

#endif  // ROWCALL_TESTS_UNIT_TABLES_H_
