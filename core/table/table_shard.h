#ifndef ROWCALL_CORE_TABLE_TABLE_SHARD_H_
#define ROWCALL_CORE_TABLE_TABLE_SHARD_H_

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/kernels/row_format.h"
#include "rowcall/description.h"

namespace rowcall {

class DiskRows;

// The sizes of blocks of memory, by address, so that a block that several
// versions share is counted once.
using MemoryBlocks = std::map<const void*, int64_t>;

// One shard's rows of one version of a table. It turns ids into row addresses
// for the kernels, and so hides whether the table is dense or keyed and whether
// it has deltas. ShardBuilder makes one. Its answers never change, and all
// methods are thread-safe.
class TableShard {
 public:
  virtual ~TableShard() = default;

  // Writes each row's address to `out`, or null for an id that this shard does
  // not hold. Ids are the table's own, and may be anything. Addresses stay
  // valid and their rows unchanged for as long as this object lives.
  virtual void Resolve(std::span<const int64_t> ids, RowAddress* out) const = 0;
  virtual void Resolve(std::span<const std::string_view> keys,
                       RowAddress* out) const = 0;

  // Each row is at one of this many places, in no useful order. Some are empty.
  virtual uint64_t places() const = 0;
  // Writes the ids and addresses of the rows at `ids.size()` places from
  // `first` on, and returns how many there are. Ids must be of the table's own
  // type. String keys last as addresses do.
  virtual size_t List(uint64_t first, std::span<int64_t> ids,
                      RowAddress* rows) const = 0;
  virtual size_t List(uint64_t first, std::span<std::string_view> keys,
                      RowAddress* rows) const = 0;

  // Null unless the table is on disk. Resolve() then gives handles, which need
  // a Fetch, for all rows but those of deltas that are not absorbed yet.
  virtual const DiskRows* disk() const = 0;

  virtual TableHolding holding() const = 0;
  // Adds the blocks that this shard uses to `blocks`.
  virtual void CountMemory(MemoryBlocks& blocks) const = 0;

  // Fails with DATA_LOSS if the rows are mapped from a file that has changed.
  virtual absl::Status CheckFiles() const = 0;

  // Absorbs each delta that all living versions of the table include, which
  // takes time in proportion to those deltas. If none of this shard's deltas is
  // left, returns an equal shard whose lookups skip the overlay. Otherwise
  // returns this one.
  virtual absl::StatusOr<std::shared_ptr<const TableShard>> Settle() const = 0;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_TABLE_TABLE_SHARD_H_
