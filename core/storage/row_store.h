#ifndef ROWCALL_CORE_STORAGE_ROW_STORE_H_
#define ROWCALL_CORE_STORAGE_ROW_STORE_H_

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "core/storage/borrowed_rows.h"
#include "core/tensor/pages.h"

namespace rowcall {

// A growable array of rows in which no row ever moves, so readers can keep
// addresses while a delta adds rows. It is one block of the size first
// reserved, followed by extensions that double in size. At() may run during
// Reserve() for slots that exist already.
class RowStore {
 public:
  explicit RowStore(size_t row_bytes) : row_bytes_(row_bytes) {}

  // Stands for rows that are elsewhere. They are neither written nor added to.
  void Borrow(std::unique_ptr<const BorrowedRows> rows);
  const BorrowedRows* borrowed() const { return borrowed_.get(); }

  // Makes the slots below `slots` exist.
  absl::Status Reserve(uint64_t slots);

  std::byte* At(uint64_t slot) const {
    if (slot < first_slots_) [[likely]] {
      return first_row_ + slot * row_bytes_;
    }
    if (borrowed_) return const_cast<std::byte*>(borrowed_->At(slot));
    const uint64_t place = slot - first_slots_ + (uint64_t{1} << kMinBits);
    const auto bits = static_cast<size_t>(std::bit_width(place)) - 1;
    return extensions_[bits - kMinBits].data() +
           (place - (uint64_t{1} << bits)) * row_bytes_;
  }

  // Sets each `out[i]` to At(slot_of(i)), or to null if that slot is `absent`.
  template <typename SlotOf>
  void AtEach(std::span<const std::byte*> out, uint64_t absent,
              SlotOf slot_of) const {
    // Members would be read again after each write.
    const std::byte* const first = first_row_;
    const uint64_t first_slots = std::min(first_slots_, absent);
    const size_t row_bytes = row_bytes_;
    for (size_t i = 0; i < out.size(); ++i) {
      const uint64_t slot = slot_of(i);
      if (slot < first_slots) [[likely]] {
        out[i] = first + slot * row_bytes;
      } else {
        out[i] = slot == absent ? nullptr : At(slot);
      }
    }
  }

  // Sets each `out[i]` to At(slot + i).
  void AtEachFrom(uint64_t slot, std::span<const std::byte*> out) const {
    if (slot + out.size() > first_slots_) {
      for (const std::byte*& row : out) row = At(slot++);
      return;
    }
    const size_t row_bytes = row_bytes_;
    const std::byte* next = At(slot);
#pragma GCC unroll 8
    for (const std::byte*& row : out)
      row = std::exchange(next, next + row_bytes);
  }

  size_t row_bytes() const { return row_bytes_; }

 private:
  static constexpr size_t kMinBits = 6;  // Of the first extension's slots.

  size_t row_bytes_;
  uint64_t first_slots_ = 0;
  std::byte* first_row_ = nullptr;
  std::unique_ptr<const BorrowedRows> borrowed_;
  Pages first_;
  std::array<Pages, 64 - kMinBits> extensions_;
  size_t extension_count_ = 0;
  uint64_t capacity_ = 0;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_STORAGE_ROW_STORE_H_
