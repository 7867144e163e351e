// Decides which columns of a delimited file hold its keys and its values.

#ifndef ROWCALL_CORE_FORMATS_TEXT_CSV_COLUMNS_H_
#define ROWCALL_CORE_FORMATS_TEXT_CSV_COLUMNS_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "core/formats/text/csv_sample.h"

namespace rowcall {

// What ReadCsv() takes from each row.
struct CsvColumns {
  std::optional<size_t> key;
  std::vector<size_t> values;   // In the order of a row's values.
  bool vector_in_cell = false;  // Then there is one such column.
  char point = '.';
};

// Fails, with advice, where the sample allows two readings.
absl::StatusOr<CsvColumns> ChooseColumns(const CsvSample& sample,
                                         const ReadOptions& options);

// The column that `choice` numbers from 1 or, failing that, names. So "1" is
// the first even under pandas' header "0,1,2".
absl::StatusOr<size_t> FindKeyColumn(const CsvSample& sample,
                                     std::string_view choice);

// "column 2" or, if it has a name, `column "price"`.
std::string DescribeColumn(const CsvSample& sample, size_t column);

// The same for the first few of several.
std::string DescribeColumns(const CsvSample& sample,
                            const std::vector<size_t>& columns);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_TEXT_CSV_COLUMNS_H_
