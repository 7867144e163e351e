#include "core/table/shard_builder.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/base/assert.h"
#include "core/base/mutex.h"
#include "core/base/status.h"
#include "core/storage/base_rows.h"
#include "core/storage/dense_slots.h"
#include "core/storage/overlay.h"
#include "core/storage/table_info.h"
#include "core/table/table_version.h"

namespace rowcall {
namespace {

// What hashing gives one shard of `total`, near enough.
int64_t ShareOf(int64_t total, const Placement& placement) {
  return (total + placement.layout.shards - 1) / placement.layout.shards;
}

// Checks batches, and picks out the keys that the shard holds.
template <typename Key>
class Builder : public ShardBuilder {
 public:
  Builder(TableInfo table, const Placement& placement)
      : table_(std::move(table)),
        placement_(placement),
        row_bytes_(FormatOf(table_).bytes()),
        dense_slots_(placement, table_.base_rows, table_.rows) {}

  absl::Status Add(std::span<const int64_t> ids,
                   std::span<const std::byte> rows) final {
    return InTable(Pick(ids, &rows), table_.name);
  }
  absl::Status Add(std::span<const std::string_view> keys,
                   std::span<const std::byte> rows) final {
    return InTable(Pick(keys, &rows), table_.name);
  }
  absl::Status Delete(std::span<const int64_t> ids) final {
    return InTable(Pick(ids, nullptr), table_.name);
  }
  absl::Status Delete(std::span<const std::string_view> keys) final {
    return InTable(Pick(keys, nullptr), table_.name);
  }

  absl::StatusOr<std::shared_ptr<const TableShard>> Finish() final {
    const auto shard = Build();
    if (!shard.ok()) return InTable(shard.status(), table_.name);
    const int64_t rows = (*shard)->holding().rows;
    if (dense() && rows != static_cast<int64_t>(dense_slots_.size())) {
      return InTable(InvalidArgument("this shard got {} rows where it should "
                                     "have {}; a dense table can "
                                     "have no holes",
                                     rows, dense_slots_.size()),
                     table_.name);
    }
    return *shard;
  }

 protected:
  // Takes keys that the shard holds. A null row deletes.
  virtual absl::Status Take(std::span<const Key> keys,
                            std::span<const RowAddress> rows) = 0;
  virtual absl::StatusOr<std::shared_ptr<const TableShard>> Build() = 0;

  bool dense() const { return table_.key_type == KeyType::kDense; }
  const TableInfo& table() const { return table_; }
  const Placement& placement() const { return placement_; }
  size_t row_bytes() const { return row_bytes_; }

 private:
  template <typename GivenKey>
  absl::Status Pick(std::span<const GivenKey> /*keys*/,
                    const std::span<const std::byte>* /*rows*/) {
    return InvalidArgument("integer and string keys cannot be mixed");
  }

  absl::Status Pick(std::span<const Key> keys,
                    const std::span<const std::byte>* rows) {
    if (rows == nullptr && dense()) {
      return InvalidArgument("rows cannot be deleted from a dense table");
    }
    if (rows != nullptr && rows->size() != keys.size() * row_bytes_) {
      return InvalidArgument("{} bytes are not {} rows of {} bytes",
                             rows->size(), keys.size(), row_bytes_);
    }
    static constexpr std::byte kEmptyRow{};
    const RowAddress first =
        rows == nullptr || rows->empty() ? &kEmptyRow : rows->data();
    std::vector<Key> held_keys;
    std::vector<RowAddress> held_rows;
    held_keys.reserve(keys.size());
    held_rows.reserve(keys.size());
    for (size_t i = 0; i < keys.size(); ++i) {
      if constexpr (std::is_same_v<Key, int64_t>) {
        if (dense() && (keys[i] < 0 || keys[i] >= table_.rows)) {
          return OutOfRange("id {} is not in [0, {})", keys[i], table_.rows);
        }
      }
      if (!Holds(keys[i])) continue;
      held_keys.push_back(keys[i]);
      held_rows.push_back(rows == nullptr ? nullptr : first + i * row_bytes_);
    }
    return Take(held_keys, held_rows);
  }

  bool Holds(Key key) const {
    if constexpr (std::is_same_v<Key, int64_t>) {
      if (dense()) return dense_slots_.Find(key) != DenseSlots::kAbsent;
    }
    const int shards = placement_.layout.shards;
    return shards == 1 || ShardOfHash(HashKey(key), shards) == placement_.shard;
  }

  const TableInfo table_;
  const Placement placement_;
  const size_t row_bytes_;
  const DenseSlots dense_slots_;
};

// Fills a shard's base rows from a whole table.
template <typename Key>
class TableBuilder final : public Builder<Key> {
 public:
  static absl::StatusOr<std::unique_ptr<ShardBuilder>> Create(
      const TableInfo& table, const Placement& cluster, int64_t key_bytes,
      Keeping keeping) {
    const Placement placement = PlacementOf(table, cluster);
    ROWCALL_ASSERT(!keeping.home.borrowed || placement.layout.shards == 1);
    ASSIGN_OR_RETURN(
        auto base, BaseRows<Key>::Create(
                       table, placement, ShareOf(table.rows, placement),
                       ShareOf(key_bytes, placement), std::move(keeping.home)));
    return std::make_unique<TableBuilder>(
        table, placement, IsMirrored(table, cluster.layout), std::move(base),
        std::move(keeping.forerunner));
  }

  TableBuilder(const TableInfo& table, const Placement& placement,
               bool mirrored, std::unique_ptr<BaseRows<Key>> base,
               std::shared_ptr<const TableShard> forerunner)
      : Builder<Key>(table, placement),
        mirrored_(mirrored),
        base_(std::move(base)),
        disk_(base_->view().disk),
        forerunner_(std::move(forerunner)) {
    ROWCALL_ASSERT(!forerunner_ || (disk_ && forerunner_->disk()));
  }

 private:
  absl::Status Take(std::span<const Key> keys,
                    std::span<const RowAddress> rows) override {
    if (rows.empty()) return absl::OkStatus();
    if (rows[0] == nullptr) return InvalidArgument("only a delta can delete");
    std::vector<SlotRow> placed(keys.size());
    for (size_t i = 0; i < rows.size(); ++i) placed[i].row = rows[i];
    {
      const MutexLock lock(mutex_);
      RETURN_IF_ERROR(base_->Place(keys, placed));
      rows_ += std::ssize(keys);
    }
    if (forerunner_) Warm(keys, placed);
    return base_->Fill(placed);
  }

  void Warm(std::span<const Key> keys, std::span<const SlotRow> placed) const {
    std::vector<RowAddress> before(keys.size());
    forerunner_->Resolve(keys, before.data());
    std::vector<SlotRow> rows;
    std::vector<uint64_t> old_slots;
    for (size_t i = 0; i < keys.size(); ++i) {
      if (!DiskRows::IsHandle(before[i])) continue;
      rows.push_back(placed[i]);
      old_slots.push_back(DiskRows::SlotOf(before[i]));
    }
    disk_->cache().Warm(disk_->cached(), rows, forerunner_->disk()->cached(),
                        old_slots);
  }

  absl::StatusOr<std::shared_ptr<const TableShard>> Build() override {
    const MutexLock lock(mutex_);
    ROWCALL_ASSERT(base_ != nullptr);
    RETURN_IF_ERROR(base_->Flush());
    return TableVersion<Key>::Create(
        std::move(base_), this->table(), this->placement(),
        {.name = this->table().name, .rows = rows_, .mirrored = mirrored_});
  }

  const bool mirrored_;
  std::unique_ptr<BaseRows<Key>> base_;
  const DiskRows* const disk_;
  const std::shared_ptr<const TableShard> forerunner_;
  Mutex mutex_;  // For Place().
  int64_t rows_ ABSL_GUARDED_BY(mutex_) = 0;
};

// Fills an overlay on a loaded version, so that a delta copies none of the
// parent's rows.
template <typename Key>
class DeltaBuilder final : public Builder<Key> {
 public:
  static absl::StatusOr<std::unique_ptr<ShardBuilder>> Create(
      std::shared_ptr<const TableShard> shard, const TableInfo& table,
      const DeltaSize& size) {
    auto parent =
        std::dynamic_pointer_cast<const TableVersion<Key>>(std::move(shard));
    if (parent == nullptr || !HaveSameLayout(parent->first_table(), table)) {
      return InvalidArgument(
          "a delta cannot change the type, shape or base rows of a table");
    }
    auto patch = std::make_shared<Patch<Key>>(FormatOf(table).bytes());
    patch->table_rows = table.rows;
    RETURN_IF_ERROR(
        patch->store.Reserve(ShareOf(size.rows, parent->placement())));
    return std::make_unique<DeltaBuilder>(table, std::move(parent),
                                          std::move(patch));
  }

  DeltaBuilder(const TableInfo& table,
               std::shared_ptr<const TableVersion<Key>> parent,
               std::shared_ptr<Patch<Key>> patch)
      : Builder<Key>(table, parent->placement()),
        parent_(std::move(parent)),
        patch_(std::move(patch)) {}

 private:
  absl::Status Take(std::span<const Key> keys,
                    std::span<const RowAddress> rows) override {
    const MutexLock lock(mutex_);
    Patch<Key>& patch = *patch_;
    for (const RowAddress row : rows) {
      std::byte* copy = nullptr;
      if (row != nullptr) {
        RETURN_IF_ERROR(patch.store.Reserve(patch.stored + 1));
        copy = patch.store.At(patch.stored++);
        std::memcpy(copy, row, this->row_bytes());
      }
      patch.rows.push_back(copy);
    }
    if constexpr (std::is_same_v<Key, int64_t>) {
      patch.keys.insert(patch.keys.end(), keys.begin(), keys.end());
    } else {
      std::string& text = patch.text.emplace_back();
      for (const Key key : keys) text += key;
      patch.text_bytes += std::ssize(text);
      const char* at = text.data();
      for (const Key key : keys) {
        patch.keys.emplace_back(at, key.size());
        at += key.size();
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::shared_ptr<const TableShard>> Build() override {
    const MutexLock lock(mutex_);
    ROWCALL_ASSERT(parent_ != nullptr);
    // A builder that lingers must not keep its delta from being absorbed.
    return std::exchange(parent_, nullptr)->Apply(std::move(patch_));
  }

  std::shared_ptr<const TableVersion<Key>> parent_;
  Mutex mutex_;
  std::shared_ptr<Patch<Key>> patch_ ABSL_GUARDED_BY(mutex_);
};

Footprint EstimateRows(const TableInfo& table, int64_t rows, bool on_disk) {
  const size_t row_bytes = FormatOf(table).bytes();
  if (!on_disk) return {.memory = rows * static_cast<int64_t>(row_bytes)};
  return {DiskRows::MemoryBytes(row_bytes, rows),
          DiskRows::FileBytes(row_bytes, rows)};
}

Footprint EstimateKeyed(const TableInfo& table, int64_t rows, int64_t key_bytes,
                        bool on_disk) {
  // Reserved disk is taken at once, and memory only when it is touched.
  Footprint needed =
      EstimateRows(table, on_disk ? SlotsForKeys(rows) : rows, on_disk);
  needed.memory +=
      table.key_type == KeyType::kString
          ? KeyIndex<std::string_view>::EstimateBytes(rows, key_bytes)
          : KeyIndex<int64_t>::EstimateBytes(rows, 0);
  return needed;
}

}  // namespace

Placement PlacementOf(const TableInfo& table, const Placement& placement) {
  return IsMirrored(table, placement.layout) ? Placement{} : placement;
}

absl::StatusOr<std::unique_ptr<ShardBuilder>> ShardBuilder::ForTable(
    const TableInfo& table, const Placement& placement, int64_t key_bytes,
    Keeping keeping) {
  auto builder = table.key_type == KeyType::kString
                     ? TableBuilder<std::string_view>::Create(
                           table, placement, key_bytes, std::move(keeping))
                     : TableBuilder<int64_t>::Create(table, placement, 0,
                                                     std::move(keeping));
  if (builder.ok()) return builder;
  return InTable(builder.status(), table.name);
}

absl::StatusOr<std::unique_ptr<ShardBuilder>> ShardBuilder::ForDelta(
    std::shared_ptr<const TableShard> parent, const TableInfo& table,
    const DeltaSize& size) {
  auto builder =
      table.key_type == KeyType::kString
          ? DeltaBuilder<std::string_view>::Create(std::move(parent), table,
                                                   size)
          : DeltaBuilder<int64_t>::Create(std::move(parent), table, size);
  if (builder.ok()) return builder;
  return InTable(builder.status(), table.name);
}

Footprint EstimateTable(const TableInfo& table, const Placement& placement,
                        int64_t key_bytes, bool on_disk) {
  const Placement own = PlacementOf(table, placement);
  if (table.key_type != KeyType::kDense) {
    return EstimateKeyed(table, ShareOf(table.rows, own),
                         ShareOf(key_bytes, own), on_disk);
  }
  const DenseSlots slots(own, table.base_rows, table.rows);
  return EstimateRows(table, static_cast<int64_t>(slots.size()), on_disk);
}

// It needs no disk, since its rows stay in memory for as long as there is none.
Footprint EstimateDelta(const TableInfo& table, const Placement& placement,
                        const DeltaSize& size, bool on_disk) {
  const Placement own = PlacementOf(table, placement);
  const auto row_bytes = static_cast<int64_t>(FormatOf(table).bytes());
  if (table.key_type == KeyType::kDense) {
    // Nothing spreads a dense delta: it may all fall on this shard.
    const int64_t rows = std::min(size.rows, ShareOf(table.rows, own) + 1);
    const int64_t added =
        std::min(rows, ShareOf(table.rows - table.base_rows, own));
    return {.memory = EstimateRows(table, added, on_disk).memory +
                      rows * row_bytes +
                      Overlay<int64_t>::EstimateBytes(rows, 0)};
  }
  const int64_t rows = ShareOf(size.rows, own);
  const int64_t key_bytes = ShareOf(size.key_bytes, own);
  return {.memory = EstimateKeyed(table, rows, key_bytes, on_disk).memory +
                    rows * row_bytes +
                    Overlay<std::string_view>::EstimateBytes(
                        rows + ShareOf(size.deleted, own), key_bytes)};
}

}  // namespace rowcall
