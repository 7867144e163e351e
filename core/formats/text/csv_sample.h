// The start of a delimited file, from which its layout is worked out.

#ifndef ROWCALL_CORE_FORMATS_TEXT_CSV_SAMPLE_H_
#define ROWCALL_CORE_FORMATS_TEXT_CSV_SAMPLE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "core/formats/text/column_names.h"
#include "core/formats/text/numbers.h"
#include "rowcall/tensor.h"

namespace rowcall {

struct CsvColumn {
  std::string name;                // Empty if the header has none for it.
  KeyName role = KeyName::kOther;  // kOther if there is no header.
  std::vector<std::string> cells;
  CellCounts counts;
};

// The first rows of a file, by column. SampleCsv() makes it, and
// ChooseColumns() judges it, so that the whole file need be read only once.
struct CsvSample {
  bool has_header = false;
  int64_t first_line = 0;  // Of the rows, below any titles and the header.
  std::vector<CsvColumn> columns;
};

absl::StatusOr<CsvSample> SampleCsv(const Tensor& text, char delimiter,
                                    const ReadOptions& options);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_TEXT_CSV_SAMPLE_H_
