#ifndef ROWCALL_CORE_TABLE_TABLE_SHARD_H_
#define ROWCALL_CORE_TABLE_TABLE_SHARD_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "core/kernels/row_format.h"
#include "rowcall/description.h"

namespace rowcall {

// One shard's rows of one version of a table. It turns ids into row addresses,
// which is all that dense, keyed and updated tables differ in. What it answers
// never changes, and all methods are thread-safe.
class TableShard {
 public:
  virtual ~TableShard() = default;

  // Writes each row's address to `out`, or null for an id that this shard does
  // not hold. Ids are the table's own, and may be anything. Addresses stay
  // valid and their rows unchanged for as long as this object lives.
  virtual void Resolve(std::span<const int64_t> ids, RowAddress* out) const = 0;
  virtual void Resolve(std::span<const std::string_view> keys,
                       RowAddress* out) const = 0;

  virtual TableHolding holding() const = 0;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_TABLE_TABLE_SHARD_H_
