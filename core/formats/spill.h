#ifndef ROWCALL_CORE_FORMATS_SPILL_H_
#define ROWCALL_CORE_FORMATS_SPILL_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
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

  absl::Status AppendInteger(int64_t value) {
    return AppendValues<int64_t>({&value, 1});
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

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_SPILL_H_
