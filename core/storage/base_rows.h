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

// The rows that all of a table's versions on one shard share, and the way from
// ids to them. A dense table's `Key` is int64_t. For one thread at a time,
// beside any number that use Views.
template <typename Key>
class BaseRows {
 public:
  // Stays right for every key that is not written or erased after it is taken.
  // It must not outlive the BaseRows.
  struct View {
    // For at most kFindBatch keys.
    void Resolve(std::span<const Key> keys, RowAddress* out) const;

    const RowStore* store = nullptr;
    std::shared_ptr<const KeyIndex<Key>> index;  // Null if the table is dense.
    DenseSlots dense;
  };

  // `placement` is the whole of one shard for a mirrored table. A dense table
  // gets all its rows, as zeros; a keyed one gets room for so many.
  static absl::StatusOr<std::unique_ptr<BaseRows>> Create(
      const TableInfo& table, const Placement& placement, int64_t keys,
      int64_t text_bytes);

  // Says where to write the first rows of `keys`, which must be this shard's.
  // A keyed table gains them, or fails with ALREADY_EXISTS.
  absl::Status Place(std::span<const Key> keys, std::byte** rows);

  // Writes a patch's changes in place. After a failure it may be repeated.
  absl::Status Absorb(const Patch<Key>& patch);

  View view() const { return {&store_, index_, dense_}; }
  int64_t row_bytes() const;  // Of all rows, and of the space of deleted ones.

 private:
  BaseRows(const TableInfo& table, const Placement& placement);

  absl::Status GrowDense(int64_t table_rows);
  absl::StatusOr<uint32_t> AddKey(Key key);

  RowStore store_;
  uint64_t slots_ = 0;  // That have ever been in use.

  Placement placement_;
  int64_t base_rows_;
  DenseSlots dense_;

  std::shared_ptr<KeyIndex<Key>> index_;
  std::vector<uint32_t> free_slots_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_STORAGE_BASE_ROWS_H_
