#ifndef ROWCALL_CORE_TABLE_TABLE_VERSION_H_
#define ROWCALL_CORE_TABLE_TABLE_VERSION_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/partition/partition.h"
#include "core/storage/base_rows.h"
#include "core/storage/overlay.h"
#include "core/table/table_shard.h"
#include "rowcall/description.h"

namespace rowcall {

// The implementation of TableShard. The versions that descend from one load are
// a family, and share one BaseRows. Each version reads those rows through an
// Overlay of the patches that had not been absorbed when it was made.
//
// A patch is absorbed into the base only when every living version of the
// family has it in its overlay. No reader can then depend on the rows that
// absorbing it overwrites, so readers take no locks. A base of borrowed rows
// absorbs nothing.
template <typename Key>
class TableVersion final
    : public TableShard,
      public std::enable_shared_from_this<TableVersion<Key>> {
 public:
  // Starts a family. It fills in the sizes in `holding`.
  static std::shared_ptr<const TableShard> Create(
      std::unique_ptr<BaseRows<Key>> base, const TableInfo& table,
      const Placement& placement, TableHolding holding);

  ~TableVersion() override;

  // The version that `patch` makes of this one.
  absl::StatusOr<std::shared_ptr<const TableShard>> Apply(
      const std::shared_ptr<const Patch<Key>>& patch) const;

  // The table as it was when the family was loaded.
  const TableInfo& first_table() const;
  // As PlacementOf() returns it.
  const Placement& placement() const;

  void Resolve(std::span<const int64_t> ids, RowAddress* out) const override;
  void Resolve(std::span<const std::string_view> keys,
               RowAddress* out) const override;
  uint64_t places() const override;
  size_t List(uint64_t first, std::span<int64_t> ids,
              RowAddress* rows) const override;
  size_t List(uint64_t first, std::span<std::string_view> keys,
              RowAddress* rows) const override;
  const DiskRows* disk() const override { return base_.disk; }
  TableHolding holding() const override { return holding_; }
  void CountMemory(MemoryBlocks& blocks) const override;
  absl::Status CheckFiles() const override;
  absl::StatusOr<std::shared_ptr<const TableShard>> Settle() const override;

 private:
  struct Family;

  // The new version sees every change that `overlay` has now. This and the next
  // two need the family's writer lock.
  TableVersion(std::shared_ptr<Family> family, int64_t depth,
               std::shared_ptr<Overlay<Key>> overlay, TableHolding holding);
  // The patches that this version has and a base at that depth lacks.
  Patches<Key> Unabsorbed(int64_t absorbed) const;
  absl::Status AbsorbCommonPatches() const;

  template <typename AskedKey>
  void ResolveAny(std::span<const AskedKey> keys, RowAddress* out) const;
  template <typename AskedKey>
  size_t ListAny(uint64_t first, std::span<AskedKey> keys,
                 RowAddress* rows) const;
  size_t ListKeyed(uint64_t first, std::span<Key> keys, RowAddress* rows) const;
  int64_t RowsGainedSince(const TableVersion& parent,
                          std::span<const Key> keys) const;

  const std::shared_ptr<Family> family_;
  const typename BaseRows<Key>::View base_;
  const int64_t depth_;  // The patches since the family's load.

  const std::shared_ptr<Overlay<Key>> overlay_;  // Null once settled.
  // How many of the overlay's patches and changes this version sees.
  size_t patches_ = 0;
  uint32_t changes_ = 0;

  TableHolding holding_;
  MemoryBlocks memory_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_TABLE_TABLE_VERSION_H_
