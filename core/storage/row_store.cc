#include "core/storage/row_store.h"

#include <algorithm>
#include <utility>

#include "core/base/assert.h"
#include "core/base/status.h"

namespace rowcall {

void RowStore::Borrow(std::unique_ptr<const BorrowedRows> rows) {
  ROWCALL_ASSERT(capacity_ == 0);
  borrowed_ = std::move(rows);
  first_slots_ = borrowed_->consecutive();
  if (first_slots_ > 0) first_row_ = const_cast<std::byte*>(borrowed_->At(0));
}

absl::Status RowStore::Reserve(uint64_t slots) {
  if (borrowed_) return absl::OkStatus();
  // Even a row without values needs an address that is not null.
  const size_t slot_bytes = std::max<size_t>(row_bytes_, 1);
  if (first_.data() == nullptr) {
    slots = std::max<uint64_t>(slots, 1);
    ASSIGN_OR_RETURN(first_, Pages::Allocate(slots * slot_bytes));
    first_row_ = first_.data();
    capacity_ = first_slots_ = slots;
  }
  while (capacity_ < slots) {
    const uint64_t more = uint64_t{1} << (kMinBits + extension_count_);
    ASSIGN_OR_RETURN(extensions_[extension_count_],
                     Pages::Allocate(more * slot_bytes));
    ++extension_count_;
    capacity_ += more;
  }
  return absl::OkStatus();
}

}  // namespace rowcall
