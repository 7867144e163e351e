// Helpers on a TableInfo.

#ifndef ROWCALL_CORE_STORAGE_TABLE_INFO_H_
#define ROWCALL_CORE_STORAGE_TABLE_INFO_H_

#include <cstddef>
#include <cstdint>

#include "core/base/status.h"
#include "core/base/text.h"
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

// Whether two versions of a table could share their rows in memory.
inline bool HaveSameLayout(const TableInfo& a, const TableInfo& b) {
  return a.dtype == b.dtype && a.quantization == b.quantization &&
         a.key_type == b.key_type && a.base_rows == b.base_rows &&
         a.row_shape == b.row_shape;
}

// Puts the table's name before an error's message. OK stays OK.
inline absl::Status InTable(const absl::Status& status, std::string_view name) {
  return status.ok() ? status : Annotate(status, "table " + Quote(name));
}

}  // namespace rowcall

#endif  // ROWCALL_CORE_STORAGE_TABLE_INFO_H_
