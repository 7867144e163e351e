#include "core/storage/borrowed_rows.h"

#include <algorithm>
#include <utility>

#include "core/base/assert.h"
#include "core/base/status.h"
#include "core/tensor/mapped_file.h"

namespace rowcall {

BorrowedRows::BorrowedRows(std::vector<Tensor> parts, size_t row_bytes,
                           std::optional<Partition> partition)
    : parts_(std::move(parts)), row_bytes_(row_bytes), partition_(partition) {
  ROWCALL_ASSERT(!parts_.empty() && row_bytes > 0);
  uint64_t end = 0;
  for (const Tensor& part : parts_) {
    end += part.size() / row_bytes;
    ends_.push_back(end);
  }
}

const std::byte* BorrowedRows::At(uint64_t slot) const {
  if (partition_) {
    const auto [part, index] = partition_->Locate(static_cast<int64_t>(slot));
    return parts_[part].data() + index * row_bytes_;
  }
  const size_t part = std::ranges::upper_bound(ends_, slot) - ends_.begin();
  const uint64_t first = part == 0 ? 0 : ends_[part - 1];
  return parts_[part].data() + (slot - first) * row_bytes_;
}

uint64_t BorrowedRows::consecutive() const {
  return parts_.size() == 1 ? ends_[0] : 0;
}

absl::Status BorrowedRows::CheckFiles() const {
  for (const Tensor& part : parts_) RETURN_IF_ERROR(CheckUnchanged(part));
  return absl::OkStatus();
}

}  // namespace rowcall
