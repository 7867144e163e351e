#ifndef ROWCALL_CORE_STORAGE_BASE_ROWS_H_
#define ROWCALL_CORE_STORAGE_BASE_ROWS_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/kernels/row_format.h"
#include "core/partition/partition.h"
#include "core/storage/dense_slots.h"
#include "core/storage/key_index.h"
#include "core/storage/overlay.h"
#include "core/storage/row_store.h"
#include "rowcall/description.h"

namespace rowcall {

// One shard's rows of a table, and the index from ids to them. All versions
// that descend from one load share a BaseRows, so a delta does not copy the
// table. ShardBuilder fills it through Place(). TableVersion reads it through a
// View, and later writes deltas into it through Absorb().
//
// A dense table's `Key` is int64_t. One thread at a time may call the methods,
// while any number read through Views.
template <typename Key>
class BaseRows {
 public:
  // A reader's handle, which needs no lock. It stays correct for every key that
  // is not written or erased after view() returned it. It must not outlive the
  // BaseRows.
  struct View {
    // For at most kFindBatch keys.
    void Resolve(std::span<const Key> keys, RowAddress* out) const;

    const RowStore* store = nullptr;
    std::shared_ptr<const KeyIndex<Key>> index;  // Null if the table is dense.
    DenseSlots dense;
  };

  // `placement` is what PlacementOf() returns. A dense table gets all its rows,
  // as zeros. A keyed table gets room for `keys` keys with `text_bytes` of
  // text. With `borrowed`, the rows are those, and keys must come in their
  // order.
  static absl::StatusOr<std::unique_ptr<BaseRows>> Create(
      const TableInfo& table, const Placement& placement, int64_t keys,
      int64_t text_bytes, std::unique_ptr<const BorrowedRows> borrowed);

  // Sets `rows[i]` to the address where the caller must write the row of
  // `keys[i]`. The keys must belong to this shard. A keyed table adds them, and
  // fails with ALREADY_EXISTS if it has one already.
  absl::Status Place(std::span<const Key> keys, std::byte** rows);

  // Writes a patch's changes in place. After a failure it may be repeated.
  absl::Status Absorb(const Patch<Key>& patch);

  // Rows that are borrowed cannot be written.
  bool writable() const { return store_.borrowed() == nullptr; }

  View view() const { return {&store_, index_, dense_}; }
  // The memory of all rows, including the slots of deleted ones.
  int64_t row_bytes() const;

 private:
  BaseRows(const TableInfo& table, const Placement& placement);

  absl::Status GrowDense(int64_t table_rows);
  absl::StatusOr<uint32_t> AddKey(Key key);

  RowStore store_;
  uint64_t slots_ = 0;  // How many slots have ever been in use.

  Placement placement_;
  int64_t base_rows_;
  DenseSlots dense_;

  std::shared_ptr<KeyIndex<Key>> index_;
  std::vector<uint32_t> free_slots_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_STORAGE_BASE_ROWS_H_
