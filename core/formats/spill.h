#ifndef ROWCALL_CORE_FORMATS_SPILL_H_
#define ROWCALL_CORE_FORMATS_SPILL_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/table/table_data.h"
#include "rowcall/tensor.h"

namespace rowcall {

// Collects bytes that had to be parsed, inflated or swapped. All but small
// amounts go to an unlinked temporary file, so that they cost no memory that
// the kernel cannot take back, and vanish with the last view of them however
// the process ends. Append() them, and then Finish(). Not thread-safe.
class Spill {
 public:
  Spill() = default;
  Spill(const Spill&) = delete;
  Spill& operator=(const Spill&) = delete;
  ~Spill();

  absl::Status Append(std::string_view bytes);

  template <typename T>
  absl::Status AppendValues(std::span<const T> values) {
    return Append(
        {reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  }

  // The bytes appended so far.
  int64_t size() const { return written_ + std::ssize(buffer_); }

  // Views them, aligned and in row-major order. Call it once, and last.
  absl::StatusOr<Tensor> Finish(DType dtype, const Dims& shape);

 private:
  absl::Status Flush();

  std::string buffer_;
  std::string directory_;
  int file_ = -1;
  int64_t written_ = 0;
};

// Builds Keys of one type in Spills, for lists that may be too long for memory.
// Add() each, and then Finish().
class KeyCollector {
 public:
  explicit KeyCollector(KeyType type) : type_(type) {}

  absl::Status Add(int64_t key) {
    return numbers_.AppendValues<int64_t>({&key, 1});
  }
  absl::Status Add(std::string_view key);
  // Adds key `i` of another list. Among strings, an integer is its decimal.
  absl::Status AddFrom(const Keys& keys, int64_t i);

  // Call it once, and last.
  absl::StatusOr<Keys> Finish();

 private:
  KeyType type_;
  Spill numbers_;
  Spill text_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_SPILL_H_
