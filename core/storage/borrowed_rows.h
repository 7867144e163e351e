#ifndef ROWCALL_CORE_STORAGE_BORROWED_ROWS_H_
#define ROWCALL_CORE_STORAGE_BORROWED_ROWS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "core/partition/partition.h"
#include "rowcall/tensor.h"

namespace rowcall {

// A whole table's rows where they lie in its mapped parts. Processes that map
// the same files share one copy, which a RowStore's own memory cannot give
// them. It never changes, and is thread-safe.
class BorrowedRows {
 public:
  // Each of `parts` has the bytes of one part's rows. A dense table's slots are
  // its ids, which `partition` finds in the parts. Without one, slots count
  // through the parts in order.
  BorrowedRows(std::vector<Tensor> parts, size_t row_bytes,
               std::optional<Partition> partition);

  const std::byte* At(uint64_t slot) const;

  // How many slots lie end to end from At(0).
  uint64_t consecutive() const;

  // Fails with DATA_LOSS if a file has been written to since it was mapped.
  absl::Status CheckFiles() const;

 private:
  std::vector<Tensor> parts_;
  std::vector<uint64_t> ends_;  // The slot after each part's last.
  size_t row_bytes_;
  std::optional<Partition> partition_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_STORAGE_BORROWED_ROWS_H_
