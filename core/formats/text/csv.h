#ifndef ROWCALL_CORE_FORMATS_TEXT_CSV_H_
#define ROWCALL_CORE_FORMATS_TEXT_CSV_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "core/formats/spill.h"
#include "core/formats/text/csv_columns.h"
#include "core/formats/text/csv_sample.h"
#include "core/formats/text/key_list.h"
#include "rowcall/tensor.h"

namespace rowcall {

// Reads CSV, TSV or any other delimited text as float32 rows: with or without
// titles, a header and a key column, and with a value or a vector in each cell.
absl::StatusOr<Array> ReadCsv(const Tensor& text, char delimiter,
                              const ReadOptions& options);

// The rest are ReadCsv()'s two steps, for a table that is in several files.

struct CsvLayout {
  char delimiter = ',';
  CsvSample sample;
  CsvColumns columns;
};

absl::StatusOr<CsvLayout> FindCsvLayout(const Tensor& text, char delimiter,
                                        const ReadOptions& options);

// Collects the rows of texts that share a layout. Add() each, and then
// Finish(). Not thread-safe.
class CsvRows {
 public:
  // `layout` must outlive this.
  CsvRows(const CsvLayout& layout, const ReadOptions& options);

  // Reads what follows the first `lines_above` lines. The header is skipped
  // wherever it comes.
  absl::Status Add(const Tensor& text, int64_t lines_above,
                   const ReadOptions& options);

  // Call it once, and last.
  absl::StatusOr<Array> Finish(const ReadOptions& options);

 private:
  // Fails if the record could as well be a row.
  absl::StatusOr<bool> IsHeader(std::span<const std::string_view> cells,
                                int64_t line, const ReadOptions& options);

  const CsvLayout& layout_;
  const bool padded_;
  KeyList keys_;
  Spill values_;
  int64_t rows_ = 0;
  int64_t width_ = 0;
  bool warned_ = false;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_TEXT_CSV_H_
