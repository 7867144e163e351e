#include "core/table/table_version.h"

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/base/assert.h"
#include "core/base/mutex.h"
#include "core/base/status.h"

namespace rowcall {
namespace {

int64_t CountDistinct(std::vector<RowAddress>& rows) {
  std::ranges::sort(rows);
  return std::unique(rows.begin(), rows.end()) - rows.begin();
}

}  // namespace

template <typename Key>
struct TableVersion<Key>::Family {
  TableInfo first_table;
  Placement placement;

  Mutex writer_mutex;  // Also guards the family's overlays.
  std::unique_ptr<BaseRows<Key>> base ABSL_GUARDED_BY(writer_mutex);
  int64_t absorbed ABSL_GUARDED_BY(writer_mutex) =
      0;  // The depth that `base` has reached.

  // A request thread may end a version, so this is never held for long.
  Mutex members_mutex;
  std::vector<const TableVersion*> members ABSL_GUARDED_BY(members_mutex);
};

template <typename Key>
std::shared_ptr<const TableShard> TableVersion<Key>::Create(
    std::unique_ptr<BaseRows<Key>> base, const TableInfo& table,
    const Placement& placement, TableHolding holding) {
  auto family = std::make_shared<Family>();
  family->first_table = table;
  family->placement = placement;
  const MutexLock lock(family->writer_mutex);
  family->base = std::move(base);
  return std::shared_ptr<TableVersion>(
      new TableVersion(family, 0, nullptr, std::move(holding)));
}

template <typename Key>
TableVersion<Key>::TableVersion(std::shared_ptr<Family> family, int64_t depth,
                                std::shared_ptr<Overlay<Key>> overlay,
                                TableHolding holding)
    : family_(std::move(family)),
      base_(family_->base->view()),
      depth_(depth),
      overlay_(std::move(overlay)),
      holding_(std::move(holding)) {
  memory_[base_.store] = family_->base->memory_bytes();
  holding_.on_disk = base_.disk != nullptr;
  holding_.disk_bytes = family_->base->disk_bytes();
  if (base_.index) memory_[base_.index.get()] = base_.index->bytes();
  if (overlay_) {
    patches_ = overlay_->patches().size();
    changes_ = overlay_->changes();
    memory_[overlay_.get()] = overlay_->bytes();
  }
  holding_.bytes = 0;
  for (const auto& [block, bytes] : memory_) holding_.bytes += bytes;

  const MutexLock lock(family_->members_mutex);
  family_->members.push_back(this);
}

template <typename Key>
TableVersion<Key>::~TableVersion() {
  const MutexLock lock(family_->members_mutex);
  std::erase(family_->members, this);
}

template <typename Key>
const TableInfo& TableVersion<Key>::first_table() const {
  return family_->first_table;
}

template <typename Key>
const Placement& TableVersion<Key>::placement() const {
  return family_->placement;
}

template <typename Key>
void TableVersion<Key>::CountMemory(MemoryBlocks& blocks) const {
  // Shared blocks only grow, so the largest figure is the latest.
  for (const auto& [block, bytes] : memory_) {
    blocks[block] = std::max(blocks[block], bytes);
  }
}

template <typename Key>
absl::Status TableVersion<Key>::CheckFiles() const {
  const BorrowedRows* rows = base_.store->borrowed();
  return rows == nullptr ? absl::OkStatus() : rows->CheckFiles();
}

template <typename Key>
template <typename AskedKey>
void TableVersion<Key>::ResolveAny(std::span<const AskedKey> keys,
                                   RowAddress* out) const {
  if constexpr (std::is_same_v<AskedKey, Key>) {
    for (size_t i = 0; i < keys.size(); i += kFindBatch) {
      const auto batch = keys.subspan(i, std::min(kFindBatch, keys.size() - i));
      base_.Resolve(batch, out + i);
      if (changes_ > 0) overlay_->Override(batch, changes_, out + i);
    }
  } else {
    std::fill_n(out, keys.size(), nullptr);
  }
}

template <typename Key>
void TableVersion<Key>::Resolve(std::span<const int64_t> ids,
                                RowAddress* out) const {
  ResolveAny(ids, out);
}

template <typename Key>
void TableVersion<Key>::Resolve(std::span<const std::string_view> keys,
                                RowAddress* out) const {
  ResolveAny(keys, out);
}

// A dense table's places are its slots. A keyed table has those of its base's
// index, and then those of its overlay's.
template <typename Key>
uint64_t TableVersion<Key>::places() const {
  if (base_.index == nullptr) return holding_.rows;
  return base_.index->places() + (changes_ > 0 ? overlay_->keys().places() : 0);
}

// For places of one index. A key that this version's deltas touch is listed
// only from the overlay, so it does not matter what absorbing does to it
// meanwhile.
template <typename Key>
size_t TableVersion<Key>::ListKeyed(uint64_t first, std::span<Key> keys,
                                    RowAddress* rows) const {
  static constexpr std::byte kUntouched{};
  const bool in_base = first < base_.index->places();
  std::array<uint32_t, kFindBatch> slots;
  const size_t listed =
      in_base ? base_.index->List(first, keys, slots.data())
              : overlay_->keys().List(first - base_.index->places(), keys,
                                      slots.data());
  std::fill_n(rows, listed, &kUntouched);
  if (changes_ > 0) overlay_->Override(keys.first(listed), changes_, rows);
  size_t count = 0;
  for (size_t i = 0; i < listed; ++i) {
    if (rows[i] == nullptr || (rows[i] == &kUntouched) != in_base) continue;
    keys[count] = keys[i];
    rows[count++] = in_base ? base_.store->At(slots[i]) : rows[i];
  }
  return count;
}

template <typename Key>
template <typename AskedKey>
size_t TableVersion<Key>::ListAny(uint64_t first, std::span<AskedKey> keys,
                                  RowAddress* rows) const {
  constexpr bool kOwnType = std::is_same_v<AskedKey, Key>;
  ROWCALL_ASSERT(kOwnType && first + keys.size() <= places());
  ROWCALL_ASSERT(base_.disk == nullptr);
  if constexpr (kOwnType && std::is_same_v<Key, int64_t>) {
    if (base_.index == nullptr) {
      base_.dense.IdsFrom(first, keys);
      if (changes_ > 0) {
        Resolve(keys, rows);
      } else {
        base_.store->AtEachFrom(first, {rows, keys.size()});
      }
      return keys.size();
    }
  }
  size_t count = 0;
  if constexpr (kOwnType) {
    const uint64_t border = base_.index->places();
    for (const uint64_t end = first + keys.size(); first < end;) {
      const uint64_t next =
          std::min({first + kFindBatch, end, first < border ? border : end});
      count +=
          ListKeyed(first, keys.subspan(count, next - first), rows + count);
      first = next;
    }
  }
  return count;
}

template <typename Key>
size_t TableVersion<Key>::List(uint64_t first, std::span<int64_t> ids,
                               RowAddress* rows) const {
  return ListAny(first, ids, rows);
}

template <typename Key>
size_t TableVersion<Key>::List(uint64_t first, std::span<std::string_view> keys,
                               RowAddress* rows) const {
  return ListAny(first, keys, rows);
}

template <typename Key>
Patches<Key> TableVersion<Key>::Unabsorbed(int64_t absorbed) const {
  // The base is never ahead of a living version, nor behind its overlay.
  ROWCALL_ASSERT(absorbed <= depth_);
  ROWCALL_ASSERT(depth_ - absorbed <= static_cast<int64_t>(patches_));
  if (!overlay_) return {};
  return overlay_->patches().first(patches_).last(
      static_cast<size_t>(depth_ - absorbed));
}

template <typename Key>
absl::Status TableVersion<Key>::AbsorbCommonPatches() const
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(family_->writer_mutex) {
  if (!family_->base->writable()) return absl::OkStatus();
  auto common = Unabsorbed(family_->absorbed);
  {
    // New members need the writer lock, so what is common now stays so.
    const MutexLock lock(family_->members_mutex);
    for (const TableVersion* member : family_->members) {
      common = {
          common.begin(),
          std::ranges::mismatch(common, member->Unabsorbed(family_->absorbed))
              .in1};
    }
  }
  for (const auto& patch : common) {
    RETURN_IF_ERROR(family_->base->Absorb(*patch));
    ++family_->absorbed;
  }
  return absl::OkStatus();
}

template <typename Key>
absl::StatusOr<std::shared_ptr<const TableShard>> TableVersion<Key>::Settle()
    const {
  if (!overlay_) return this->shared_from_this();
  const MutexLock lock(family_->writer_mutex);
  RETURN_IF_ERROR(AbsorbCommonPatches());
  if (family_->absorbed < depth_) return this->shared_from_this();
  return std::shared_ptr<TableVersion>(
      new TableVersion(family_, depth_, nullptr, holding_));
}

template <typename Key>
int64_t TableVersion<Key>::RowsGainedSince(const TableVersion& parent,
                                           std::span<const Key> keys) const {
  std::vector<RowAddress> before(keys.size());
  std::vector<RowAddress> after(keys.size());
  parent.Resolve(keys, before.data());
  Resolve(keys, after.data());
  std::vector<RowAddress> gained;
  std::vector<RowAddress> lost;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (before[i] == nullptr && after[i] != nullptr) gained.push_back(after[i]);
    if (before[i] != nullptr && after[i] == nullptr) lost.push_back(before[i]);
  }
  // A key may come more than once, but always with the same addresses.
  return CountDistinct(gained) - CountDistinct(lost);
}

template <typename Key>
absl::StatusOr<std::shared_ptr<const TableShard>> TableVersion<Key>::Apply(
    const std::shared_ptr<const Patch<Key>>& patch) const {
  const MutexLock lock(family_->writer_mutex);
  // What cannot be absorbed stays in the overlay, and Settle() says why.
  AbsorbCommonPatches().IgnoreError();

  const auto unabsorbed = Unabsorbed(family_->absorbed);
  size_t unabsorbed_changes = 0;
  for (const auto& earlier : unabsorbed)
    unabsorbed_changes += earlier->keys.size();
  // An overlay that another child has extended cannot be, and one that is
  // mostly absorbed would keep its patches in memory for nothing.
  std::shared_ptr<Overlay<Key>> overlay = overlay_;
  if (unabsorbed.empty() || overlay->patches().size() != patches_ ||
      unabsorbed_changes < changes_ / 2 || !overlay->HasRoomFor(*patch)) {
    ASSIGN_OR_RETURN(overlay, Overlay<Key>::Create(unabsorbed, *patch));
  }
  overlay->Append(patch);

  std::shared_ptr<TableVersion> child(
      new TableVersion(family_, depth_ + 1, std::move(overlay), holding_));
  child->holding_.rows += child->RowsGainedSince(*this, patch->keys);
  return child;
}

template class TableVersion<int64_t>;
template class TableVersion<std::string_view>;

}  // namespace rowcall
