// Deltas that have not been absorbed yet, because an older version still reads
// the rows that they change.

#ifndef ROWCALL_CORE_STORAGE_OVERLAY_H_
#define ROWCALL_CORE_STORAGE_OVERLAY_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/kernels/row_format.h"
#include "core/storage/key_index.h"
#include "core/storage/row_store.h"
#include "core/tensor/pages.h"

namespace rowcall {

// The changes that one delta makes on one shard. It is immutable once built.
template <typename Key>
struct Patch {
  explicit Patch(size_t row_bytes) : store(row_bytes) {}

  int64_t bytes() const {
    return std::ssize(keys) * int64_t{sizeof(Key) + sizeof(RowAddress)} +
           text_bytes + stored * static_cast<int64_t>(store.row_bytes());
  }

  // The changes, in the order in which they apply. A null row deletes.
  std::vector<Key> keys;
  std::vector<RowAddress> rows;
  int64_t table_rows = 0;  // Of the whole table, after this delta.

  RowStore store;  // What `rows` point into.
  int64_t stored = 0;
  std::deque<std::string> text;  // What string keys point into.
  int64_t text_bytes = 0;
};

template <typename Key>
using Patches = std::span<const std::shared_ptr<const Patch<Key>>>;

// One index over consecutive patches, shared by the versions that those patches
// make. The changes are numbered in order, and each version sees only those up
// to its own. So a lookup probes one index however many deltas wait to be
// absorbed, and adding a delta costs only its own size.
//
// Override() and keys() may run on any thread at any time. The other methods
// are for one thread at a time.
template <typename Key>
class Overlay {
 public:
  // Starts with `patches`, and has room for twice the changes of `patches` and
  // `more` together.
  static absl::StatusOr<std::shared_ptr<Overlay>> Create(
      Patches<Key> patches, const Patch<Key>& more);
  static int64_t EstimateBytes(int64_t changes, int64_t text_bytes);

  bool HasRoomFor(const Patch<Key>& patch) const;
  void Append(std::shared_ptr<const Patch<Key>> patch);

  // Replaces the addresses of those `keys`, at most kFindBatch, that the first
  // `changes` changes touch.
  void Override(std::span<const Key> keys, uint32_t changes,
                RowAddress* addresses) const;

  // Every key that has a change, whether or not a version sees it.
  const KeyIndex<Key>& keys() const { return *latest_; }

  Patches<Key> patches() const { return patches_; }
  uint32_t changes() const { return changes_; }
  int64_t bytes() const;  // Including the patches.

 private:
  struct Change {
    RowAddress row;
    uint32_t earlier;  // The same key's previous change, or kNoValue.
  };

  Overlay() = default;

  Change* log() const { return reinterpret_cast<Change*>(log_.data()); }

  std::unique_ptr<KeyIndex<Key>> latest_;  // Each key's last place in the log.
  Pages log_;
  std::vector<std::shared_ptr<const Patch<Key>>> patches_;
  uint32_t changes_ = 0;
  int64_t changes_left_ = 0;
  int64_t text_left_ = 0;
  int64_t patch_bytes_ = 0;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_STORAGE_OVERLAY_H_
