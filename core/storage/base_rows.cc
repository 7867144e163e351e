#include "core/storage/base_rows.h"

#include <array>
#include <cstring>
#include <string_view>
#include <type_traits>
#include <utility>

#include "core/base/assert.h"
#include "core/base/status.h"
#include "core/storage/table_info.h"

namespace rowcall {

template <typename Key>
void BaseRows<Key>::View::Resolve(std::span<const Key> keys,
                                  RowAddress* out) const {
  const auto at_each = [&](uint64_t absent, auto slot_of) {
    if (disk == nullptr) {
      return store->AtEach({out, keys.size()}, absent, slot_of);
    }
    for (size_t i = 0; i < keys.size(); ++i) {
      const uint64_t slot = slot_of(i);
      out[i] = slot == absent ? nullptr : DiskRows::HandleOf(slot);
    }
  };
  if constexpr (std::is_same_v<Key, int64_t>) {
    if (index == nullptr) {
      return at_each(DenseSlots::kAbsent, [keys, dense = dense](size_t i) {
        return dense.Find(keys[i]);
      });
    }
  }
  std::array<uint32_t, kFindBatch> slots;
  index->Find(keys, slots.data());
  at_each(kNoValue, [&](size_t i) { return slots[i]; });
}

template <typename Key>
BaseRows<Key>::BaseRows(const TableInfo& table, const Placement& placement)
    : store_(FormatOf(table).bytes()),
      placement_(placement),
      base_rows_(table.base_rows) {}

template <typename Key>
absl::StatusOr<std::unique_ptr<BaseRows<Key>>> BaseRows<Key>::Create(
    const TableInfo& table, const Placement& placement, int64_t keys,
    int64_t text_bytes, RowHome home) {
  std::unique_ptr<BaseRows> base(new BaseRows(table, placement));
  if (home.borrowed) base->store_.Borrow(std::move(home.borrowed));
  if (home.disk) {
    ASSIGN_OR_RETURN(base->disk_, DiskRows::Create(home.disk, table));
  }
  if (table.key_type == KeyType::kDense) {
    RETURN_IF_ERROR(base->GrowDense(table.rows));
  } else {
    ASSIGN_OR_RETURN(base->index_, KeyIndex<Key>::Create(keys, text_bytes));
    RETURN_IF_ERROR(base->Reserve(SlotsForKeys(keys)));
  }
  return base;
}

template <typename Key>
int64_t BaseRows<Key>::memory_bytes() const {
  return disk_ ? DiskRows::MemoryBytes(store_.row_bytes(), slots_)
               : static_cast<int64_t>(slots_ * store_.row_bytes());
}

template <typename Key>
int64_t BaseRows<Key>::disk_bytes() const {
  return disk_ ? DiskRows::FileBytes(store_.row_bytes(), slots_) : 0;
}

template <typename Key>
absl::Status BaseRows<Key>::Reserve(uint64_t slots) {
  return disk_ ? disk_->Reserve(slots) : store_.Reserve(slots);
}

template <typename Key>
absl::Status BaseRows<Key>::GrowDense(int64_t table_rows) {
  const DenseSlots grown(placement_, base_rows_, table_rows);
  RETURN_IF_ERROR(Reserve(grown.size()));
  dense_ = grown;
  slots_ = grown.size();
  return absl::OkStatus();
}

template <typename Key>
absl::StatusOr<uint32_t> BaseRows<Key>::AddKey(Key key) {
  if (!index_->HasRoomFor(key)) {
    // Views keep the old index, which is right for all that they ask of it.
    ASSIGN_OR_RETURN(index_, index_->Regrow(key));
  }
  if (free_slots_.empty()) {
    RETURN_IF_ERROR(Reserve(slots_ + 1));
    free_slots_.push_back(static_cast<uint32_t>(slots_++));
  }
  const uint32_t slot = free_slots_.back();
  free_slots_.pop_back();
  index_->Put(key, slot);
  return slot;
}

template <typename Key>
absl::Status BaseRows<Key>::Place(std::span<const Key> keys,
                                  std::span<SlotRow> rows) {
  if constexpr (std::is_same_v<Key, int64_t>) {
    if (index_ == nullptr) {
      for (size_t i = 0; i < keys.size(); ++i)
        rows[i].slot = dense_.Find(keys[i]);
      return absl::OkStatus();
    }
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    index_->LookAhead(keys, i);
    if (index_->Find(keys[i]) != kNoValue) {
      return AlreadyExists("key {} is repeated", FormatKey(keys[i]));
    }
    ASSIGN_OR_RETURN(rows[i].slot, AddKey(keys[i]));
  }
  return absl::OkStatus();
}

template <typename Key>
absl::Status BaseRows<Key>::Fill(std::span<const SlotRow> rows) {
  if (disk_) return disk_->Stage(rows);
  if (!writable()) return absl::OkStatus();
  const size_t bytes = store_.row_bytes();
  for (size_t begin = 0, end = 1; begin < rows.size(); begin = end++) {
    std::byte* const first = store_.At(rows[begin].slot);
    while (end < rows.size() && rows[end].row == rows[end - 1].row + bytes &&
           store_.At(rows[end].slot) == first + (end - begin) * bytes) {
      ++end;
    }
    std::memcpy(first, rows[begin].row, (end - begin) * bytes);
  }
  return absl::OkStatus();
}

template <typename Key>
absl::Status BaseRows<Key>::Absorb(const Patch<Key>& patch) {
  ROWCALL_ASSERT(writable() && patch.store.row_bytes() == store_.row_bytes());
  std::vector<SlotRow> for_disk;
  const auto write = [&](uint64_t slot, size_t change) {
    if (disk_) return for_disk.push_back({slot, patch.rows[change]});
    std::memcpy(store_.At(slot), patch.rows[change], store_.row_bytes());
  };
  const auto finish = [&] {
    return disk_ ? disk_->Update(std::move(for_disk)) : absl::OkStatus();
  };
  if constexpr (std::is_same_v<Key, int64_t>) {
    if (index_ == nullptr) {
      RETURN_IF_ERROR(GrowDense(patch.table_rows));
      for (size_t i = 0; i < patch.keys.size(); ++i) {
        write(dense_.Find(patch.keys[i]), i);
      }
      return finish();
    }
  }
  for (size_t i = 0; i < patch.keys.size(); ++i) {
    index_->LookAhead(patch.keys, i);
    if (patch.rows[i] == nullptr) {
      const uint32_t slot = index_->Erase(patch.keys[i]);
      if (slot != kNoValue) free_slots_.push_back(slot);
      continue;
    }
    uint32_t slot = index_->Find(patch.keys[i]);
    if (slot == kNoValue) {
      ASSIGN_OR_RETURN(slot, AddKey(patch.keys[i]));
    }
    write(slot, i);
  }
  return finish();
}

template class BaseRows<int64_t>;
template class BaseRows<std::string_view>;

}  // namespace rowcall
