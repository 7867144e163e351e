#ifndef ROWCALL_CORE_TABLE_SHARD_BUILDER_H_
#define ROWCALL_CORE_TABLE_SHARD_BUILDER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/partition/partition.h"
#include "core/storage/base_rows.h"
#include "core/table/table_shard.h"
#include "rowcall/description.h"

namespace rowcall {

// The size of a delta over all shards.
struct DeltaSize {
  int64_t rows = 0;       // Changed and new.
  int64_t deleted = 0;    // Keys.
  int64_t key_bytes = 0;  // Of all the string keys of both.
};

// How to keep a whole table.
struct Keeping {
  RowHome home;
  // A version of the table on the same disk. The rows that are hot in its cache
  // are cached for the new one too, as they are loaded.
  std::shared_ptr<const TableShard> forerunner;
};

// What loading takes.
struct Footprint {
  int64_t memory = 0;
  int64_t disk = 0;

  void operator+=(Footprint more) {
    memory += more.memory;
    disk += more.disk;
  }
};

// Makes a TableShard from rows that come in batches, in any order. Create one
// with ForTable() or ForDelta(), feed it with Add() and Delete(), then call
// Finish(). It copies the rows that its shard holds and ignores the rest, so a
// caller may pass on whatever it has read. Add() and Delete() are thread-safe.
class ShardBuilder {
 public:
  // For a whole table, whose string keys, if any, have `key_bytes` in all.
  // With borrowed rows, a shard that holds the whole table copies nothing, and
  // a keyed table's batches must come in the order of those rows.
  static absl::StatusOr<std::unique_ptr<ShardBuilder>> ForTable(
      const TableInfo& table, const Placement& placement, int64_t key_bytes,
      Keeping keeping = {});

  // For the version of `parent` that a delta makes, which `table` describes.
  // The two share their rows, and `parent` answers as before. A parent may have
  // any number of children. When applying several deltas, release each parent
  // and Settle() its child, so that only one delta is in memory at a time.
  static absl::StatusOr<std::unique_ptr<ShardBuilder>> ForDelta(
      std::shared_ptr<const TableShard> parent, const TableInfo& table,
      const DeltaSize& size);

  virtual ~ShardBuilder() = default;

  // `rows` has the stored bytes of a row for each id (a row number or an
  // integer key) or string key. A key that comes twice fails with
  // ALREADY_EXISTS in a whole table; in a delta, its last row wins.
  virtual absl::Status Add(std::span<const int64_t> ids,
                           std::span<const std::byte> rows) = 0;
  virtual absl::Status Add(std::span<const std::string_view> keys,
                           std::span<const std::byte> rows) = 0;

  // Only in a delta of a keyed table. The keys need not exist.
  virtual absl::Status Delete(std::span<const int64_t> ids) = 0;
  virtual absl::Status Delete(std::span<const std::string_view> keys) = 0;

  // Call once, if nothing has failed. Fails if a dense shard lacks a row.
  virtual absl::StatusOr<std::shared_ptr<const TableShard>> Finish() = 0;
};

// The placement that decides which of the table's rows a server holds. For a
// mirrored table that is shard 0 of 1.
Placement PlacementOf(const TableInfo& table, const Placement& placement);

// What a builder and its result will take, to within a few percent for a table.
// For a delta it includes room for new rows once they are absorbed.
Footprint EstimateTable(const TableInfo& table, const Placement& placement,
                        int64_t key_bytes, bool on_disk);
Footprint EstimateDelta(const TableInfo& table, const Placement& placement,
                        const DeltaSize& size, bool on_disk);

}  // namespace rowcall

#endif  // ROWCALL_CORE_TABLE_SHARD_BUILDER_H_
