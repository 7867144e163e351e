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
#include "core/storage/disk/disk_rows.h"
#include "core/storage/key_index.h"
#include "core/storage/overlay.h"
#include "core/storage/row_store.h"
#include "rowcall/description.h"

namespace rowcall {

// Where a table's rows lie. By default that is the process's own memory.
struct RowHome {
  std::unique_ptr<const BorrowedRows> borrowed;
  std::shared_ptr<Disk> disk;
};

// The slots to reserve for that many keys, as a shard's share varies a little.
inline int64_t SlotsForKeys(int64_t keys) { return keys + keys / 64; }

// One shard's rows of a table, and the index from ids to them. All versions
// that descend from one load share a BaseRows, so a delta does not copy the
// table. ShardBuilder fills it through Place() and Fill(). TableVersion reads
// it through a View, and later writes deltas into it through Absorb().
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
    const DiskRows* disk = nullptr;              // If set, it has the rows.
    std::shared_ptr<const KeyIndex<Key>> index;  // Null if the table is dense.
    DenseSlots dense;
  };

  // `placement` is what PlacementOf() returns. A dense table gets all its rows,
  // as zeros. A keyed table gets room for `keys` keys with `text_bytes` of
  // text. With borrowed rows, keys must come in their order.
  static absl::StatusOr<std::unique_ptr<BaseRows>> Create(
      const TableInfo& table, const Placement& placement, int64_t keys,
      int64_t text_bytes, RowHome home);

  // Sets the slot of each `rows[i]` to that of `keys[i]`. The keys must belong
  // to this shard. A keyed table adds them, and fails with ALREADY_EXISTS if it
  // has one already.
  absl::Status Place(std::span<const Key> keys, std::span<SlotRow> rows);
  // Copies placed rows in. Any threads may call this, also during Place().
  absl::Status Fill(std::span<const SlotRow> rows);
  // Follows the last Fill().
  absl::Status Flush() { return disk_ ? disk_->Flush() : absl::OkStatus(); }

  // Writes a patch's changes in place. After a failure it may be repeated.
  absl::Status Absorb(const Patch<Key>& patch);

  // Rows that are borrowed cannot be written.
  bool writable() const { return store_.borrowed() == nullptr; }

  View view() const { return {&store_, disk_.get(), index_, dense_}; }
  // What all rows take, including the slots of deleted ones.
  int64_t memory_bytes() const;
  int64_t disk_bytes() const;

 private:
  BaseRows(const TableInfo& table, const Placement& placement);

  absl::Status Reserve(uint64_t slots);
  absl::Status GrowDense(int64_t table_rows);
  absl::StatusOr<uint32_t> AddKey(Key key);

  RowStore store_;
  std::unique_ptr<DiskRows> disk_;
  uint64_t slots_ = 0;  // How many slots have ever been in use.

  Placement placement_;
  int64_t base_rows_;
  DenseSlots dense_;

  std::shared_ptr<KeyIndex<Key>> index_;
  std::vector<uint32_t> free_slots_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_STORAGE_BASE_ROWS_H_
