// What the fuzz targets of the file readers share.

#ifndef ROWCALL_TESTS_FUZZ_READER_FUZZING_H_
#define ROWCALL_TESTS_FUZZ_READER_FUZZING_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "core/table/table_data.h"
#include "core/tensor/copy.h"
#include "rowcall/tensor.h"

namespace rowcall {

inline Tensor AsFile(const uint8_t* data, size_t size) {
  return Tensor::Borrow(DType::kUInt8, {static_cast<int64_t>(size)},
                        std::as_bytes(std::span(data, size)))
      .value();
}

// Options that the input's length selects, so that inputs stay plain files.
inline ReadOptions OptionsFor(size_t size) {
  ReadOptions options = {.path = "missing/file", .table = "t"};
  switch (size % 16) {
    case 1:
      options.text.header_lines = 1;
      break;
    case 2:
      options.text.key_column = "1";
      break;
    case 3:
      options.text.key_column = "none";
      break;
    case 4:
      options.text.key_type = KeyType::kInteger;
      break;
    case 5:
      options.tensor = "2";
      break;
    case 6:
      options.tensor = "1..3";
      break;
    case 7:
      options.path += ".csv";
      options.separate_keys = true;
      break;
    case 8:
      options.tensor = "1@2";
      break;
    case 9:
      options.path += ".bin";
      break;
    default:
      break;
  }
  return options;
}

// Reads every byte of the keys, for the sanitizers to check.
inline void Touch(const Keys& keys) {
  std::string all;
  for (int64_t i = 0; i < keys.size(); ++i) {
    all += keys.type == KeyType::kString ? std::string(keys.StringAt(i))
                                         : std::to_string(keys.IntegerAt(i));
  }
}

// The same for a table, if a server would accept it.
inline void Touch(const absl::StatusOr<Array>& array) {
  if (!array.ok()) return;
  std::vector<std::byte> copy(array->values.bytes().size());
  CopyElements(array->values, copy.data());
  const TableData table = {.parts = {array->values},
                           .quantization = array->quantization,
                           .keys = array->keys};
  if (Inspect("t", table).ok()) Touch(table.keys);
}

}  // namespace rowcall

#endif  // ROWCALL_TESTS_FUZZ_READER_FUZZING_H_
