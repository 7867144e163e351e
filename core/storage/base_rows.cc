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
  if constexpr (std::is_same_v<Key, int64_t>) {
    if (index == nullptr) {
      return store->AtEach(
          {out, keys.size()}, DenseSlots::kAbsent,
          [keys, dense = dense](size_t i) { return dense.Find(keys[i]); });
    }
  }
  std::array<uint32_t, kFindBatch> slots;
  index->Find(keys, slots.data());
  store->AtEach({out, keys.size()}, kNoValue,
                [&](size_t i) { return slots[i]; });
}

template <typename Key>
BaseRows<Key>::BaseRows(const TableInfo& table, const Placement& placement)
    : store_(FormatOf(table).bytes()),
      placement_(placement),
      base_rows_(table.base_rows) {}

template <typename Key>
absl::StatusOr<std::unique_ptr<BaseRows<Key>>> BaseRows<Key>::Create(
    const TableInfo& table, const Placement& placement, int64_t keys,
    int64_t text_bytes, std::unique_ptr<const BorrowedRows> borrowed) {
  std::unique_ptr<BaseRows> base(new BaseRows(table, placement));
  if (borrowed) base->store_.Borrow(std::move(borrowed));
  if (table.key_type == KeyType::kDense) {
    RETURN_IF_ERROR(base->GrowDense(table.rows));
  } else {
    ASSIGN_OR_RETURN(base->index_, KeyIndex<Key>::Create(keys, text_bytes));
    // A shard's share of the keys varies a little.
    RETURN_IF_ERROR(base->store_.Reserve(keys + keys / 64));
  }
  return base;
}

template <typename Key>
int64_t BaseRows<Key>::row_bytes() const {
  return static_cast<int64_t>(slots_ * store_.row_bytes());
}

template <typename Key>
absl::Status BaseRows<Key>::GrowDense(int64_t table_rows) {
  const DenseSlots grown(placement_, base_rows_, table_rows);
  RETURN_IF_ERROR(store_.Reserve(grown.size()));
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
    RETURN_IF_ERROR(store_.Reserve(slots_ + 1));
    free_slots_.push_back(static_cast<uint32_t>(slots_++));
  }
  const uint32_t slot = free_slots_.back();
  free_slots_.pop_back();
  index_->Put(key, slot);
  return slot;
}

template <typename Key>
absl::Status BaseRows<Key>::Place(std::span<const Key> keys, std::byte** rows) {
  if constexpr (std::is_same_v<Key, int64_t>) {
    if (index_ == nullptr) {
      for (const int64_t id : keys) *rows++ = store_.At(dense_.Find(id));
      return absl::OkStatus();
    }
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    index_->LookAhead(keys, i);
    if (index_->Find(keys[i]) != kNoValue) {
      return AlreadyExists("key {} is repeated", FormatKey(keys[i]));
    }
    ASSIGN_OR_RETURN(const uint32_t slot, AddKey(keys[i]));
    rows[i] = store_.At(slot);
  }
  return absl::OkStatus();
}

template <typename Key>
absl::Status BaseRows<Key>::Absorb(const Patch<Key>& patch) {
  ROWCALL_ASSERT(writable() && patch.store.row_bytes() == store_.row_bytes());
  const auto write = [&](uint64_t slot, size_t change) {
    std::memcpy(store_.At(slot), patch.rows[change], store_.row_bytes());
  };
  if constexpr (std::is_same_v<Key, int64_t>) {
    if (index_ == nullptr) {
      RETURN_IF_ERROR(GrowDense(patch.table_rows));
      for (size_t i = 0; i < patch.keys.size(); ++i) {
        write(dense_.Find(patch.keys[i]), i);
      }
      return absl::OkStatus();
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
  return absl::OkStatus();
}

template class BaseRows<int64_t>;
template class BaseRows<std::string_view>;

}  // namespace rowcall
