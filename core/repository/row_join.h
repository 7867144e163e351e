// Pairs the rows of two tables by their keys, in memory that does not grow with
// the tables.

#ifndef ROWCALL_CORE_REPOSITORY_ROW_JOIN_H_
#define ROWCALL_CORE_REPOSITORY_ROW_JOIN_H_

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/repository/row_source.h"

namespace rowcall {

// Gets an id with its stored row in each table, or null where it has none.
using RowPairVisitor = absl::FunctionRef<void(
    const Id& id, const std::byte* left, const std::byte* right)>;

// Visits each id of either table once, in no particular order, unless `wanted`
// turns down the hash of its key. Ids match as they would in a lookup: row 3,
// key 3 and key "3" are one id.
//
// Rows that both tables have in the same place are paired as they are read. The
// others are dealt by hash to temporary files until each is small enough to
// index, so every file is read and written in order.
absl::Status JoinRows(const RowSource& left, const RowSource& right,
                      absl::FunctionRef<bool(uint64_t)> wanted,
                      RowPairVisitor visit);

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_ROW_JOIN_H_
