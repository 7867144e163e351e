#include "core/repository/table_writer.h"

#include "core/base/status.h"
#include "core/repository/checksum.h"
#include "core/table/repeated_keys.h"

namespace rowcall {

absl::StatusOr<TableWriter> TableWriter::Create(const TableData& data,
                                                const TableInfo& given,
                                                const TableInfo& stored) {
  ASSIGN_OR_RETURN(RowConverter converter,
                   RowConverter::Create(given, data, StoredType::Of(stored)));
  RowSource source = {.table = stored, .keys = data.keys, .mapped = data.parts};
  if (data.keys.type != KeyType::kDense) {
    // Where the first key wins, one pass gives one warning. Elsewhere no pass
    // finds anything to leave out.
    const int passes = data.first_key_wins ? 1 : HashPasses(given.rows);
    for (int pass = 0; pass < passes; ++pass) {
      ASSIGN_OR_RETURN(source.skipped,
                       FindRepeatedKeys(given.name, data, pass, passes));
    }
  }
  return TableWriter(std::move(source), std::move(converter));
}

absl::StatusOr<PublishedTable> TableWriter::Write(const Draft& draft, int parts,
                                                  Strategy strategy,
                                                  const Progress& progress,
                                                  Layer& layer) {
  source_.read = [this](std::span<const int64_t> rows, std::byte* out) {
    return converter_.Read(rows, out);
  };
  ASSIGN_OR_RETURN(layer.parts, WriteParts(draft.path(), source_, parts,
                                           strategy, progress));
  PublishedTable done = {.table = source_.table, .error = converter_.error()};
  for (const Part& part : layer.parts) {
    done.rows_written += part.rows;
    done.bytes_written += part.size;
  }
  return done;
}

absl::StatusOr<StoredTable> StoreLayer(const Draft& draft,
                                       const TableInfo& table,
                                       const Layer& layer) {
  const LayerLink link = {.file = {.name = table.name + ".layer.json"},
                          .content_id = layer.replaces
                                            ? layer.replaces->content_id
                                            : ContentId(table, layer),
                          .rows = table.rows};
  ASSIGN_OR_RETURN(LayerLink written, draft.WriteLayer(layer, link));
  return StoredTable{table, std::move(written)};
}

}  // namespace rowcall
