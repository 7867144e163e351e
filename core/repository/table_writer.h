// From a user's table to the parts of a layer.

#ifndef ROWCALL_CORE_REPOSITORY_TABLE_WRITER_H_
#define ROWCALL_CORE_REPOSITORY_TABLE_WRITER_H_

#include <utility>

#include "absl/status/statusor.h"
#include "core/repository/draft.h"
#include "core/repository/part_writer.h"
#include "core/repository/publish.h"
#include "core/repository/row_converter.h"

namespace rowcall {

class TableWriter {
 public:
  // Finds all that can be wrong with `data`, short of reading its rows. It must
  // outlive the writer. `given` describes it, and `stored` the table that its
  // rows go to.
  static absl::StatusOr<TableWriter> Create(const TableData& data,
                                            const TableInfo& given,
                                            const TableInfo& stored);

  // Writes the layer's `parts`, and says what it did.
  absl::StatusOr<PublishedTable> Write(const Draft& draft, int parts,
                                       Strategy strategy,
                                       const Progress& progress, Layer& layer);

  const RowSource& source() const { return source_; }

 private:
  TableWriter(RowSource source, RowConverter converter)
      : source_(std::move(source)), converter_(std::move(converter)) {}

  RowSource source_;
  RowConverter converter_;
};

// Writes the file of a new layer, after which the table has `table.rows` rows.
absl::StatusOr<StoredTable> StoreLayer(const Draft& draft,
                                       const TableInfo& table,
                                       const Layer& layer);

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_TABLE_WRITER_H_
