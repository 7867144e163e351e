// A whole table as its files give it, before it is sharded or published.

#ifndef ROWCALL_CORE_TABLE_TABLE_DATA_H_
#define ROWCALL_CORE_TABLE_TABLE_DATA_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "rowcall/description.h"
#include "rowcall/dtype.h"
#include "rowcall/tensor.h"

namespace rowcall {

// A list of keys. Its tensors are contiguous, aligned and of rank 1.
struct Keys {
  KeyType type = KeyType::kDense;  // kDense: there are none.
  Tensor numbers;  // int64: the keys, or where each string key ends in `text`.
  Tensor text;     // uint8: the string keys, end to end.

  int64_t size() const { return numbers.shape()[0]; }
  int64_t IntegerAt(int64_t i) const { return Numbers()[i]; }
  std::string_view StringAt(int64_t i) const {
    const int64_t begin = i == 0 ? 0 : Numbers()[i - 1];
    return {reinterpret_cast<const char*>(text.data()) + begin,
            static_cast<size_t>(Numbers()[i] - begin)};
  }

 private:
  const int64_t* Numbers() const {
    return reinterpret_cast<const int64_t*>(numbers.data());
  }
};

// What the file readers return, and what loading and publishing take. Check it
// with Inspect(), then read it with ReadRows().
struct TableData {
  // One tensor [rows, ...row shape], or several that `parts_strategy`
  // interleaves. Any views, and usually file-mapped. Quantised rows are uint8
  // [rows, packed bytes].
  std::vector<Tensor> parts;
  Strategy parts_strategy = Strategy::kMod;
  Quantization quantization = Quantization::kNone;

  Keys keys;  // One for each row, in row order.
  // In word-vector files a key may repeat and its first row wins. Elsewhere a
  // repeated key is an error.
  bool first_key_wins = false;
};

// Describes the table, or says why its parts, keys and packing do not fit
// together. Does not look for repeated keys.
absl::StatusOr<TableInfo> Inspect(const std::string& name,
                                  const TableData& data);

// Writes the stored bytes of the given rows of a table that passed Inspect().
absl::Status ReadRows(const TableData& data, std::span<const int64_t> rows,
                      std::byte* out);

// Looks for repeats among the keys that hash to `shard` of `shards`, with about
// 20 bytes for each beside its text. Where the first key wins, logs a warning
// and returns the rows to leave out, ascending. Elsewhere a repeat is an error
// that names the table, the key and both rows.
absl::StatusOr<std::vector<int64_t>> FindRepeatedKeys(const std::string& name,
                                                      const TableData& data,
                                                      int shard = 0,
                                                      int shards = 1);

}  // namespace rowcall

#endif  // ROWCALL_CORE_TABLE_TABLE_DATA_H_
