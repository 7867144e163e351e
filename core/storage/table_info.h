// What follows from a table's description.

#ifndef ROWCALL_CORE_STORAGE_TABLE_INFO_H_
#define ROWCALL_CORE_STORAGE_TABLE_INFO_H_

#include <cstddef>
#include <cstdint>

#include "core/kernels/row_format.h"
#include "core/partition/partition.h"
#include "rowcall/description.h"

namespace rowcall {

inline RowFormat FormatOf(const TableInfo& table) {
  size_t width = 1;
  for (const int64_t size : table.row_shape) width *= static_cast<size_t>(size);
  return {table.dtype, table.quantization, width};
}

// Whether every shard holds all of the table.
inline bool IsMirrored(const TableInfo& table, const Layout& layout) {
  const auto row_bytes = static_cast<int64_t>(FormatOf(table).bytes());
  return table.base_rows * row_bytes < layout.mirror_below;
}

}  // namespace rowcall

#endif  // ROWCALL_CORE_STORAGE_TABLE_INFO_H_
