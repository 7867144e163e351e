// The start of a delimited file, from which its layout is worked out.

#ifndef ROWCALL_CORE_FORMATS_TEXT_CSV_SAMPLE_H_
#define ROWCALL_CORE_FORMATS_TEXT_CSV_SAMPLE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "core/formats/text/numbers.h"
#include "rowcall/tensor.h"

namespace rowcall {

struct CsvColumn {
  std::string name;  // Empty if the header has none for it.
  std::vector<std::string> cells;
  CellCounts counts;
};

struct CsvSample {
  bool has_header = false;
  int64_t first_line = 0;  // Of the rows, below any titles and the header.
  std::vector<CsvColumn> columns;
};

// The delimiter under which the first lines hold the most numbers.
char FindDelimiter(const Tensor& text, const ReadOptions& options);

absl::StatusOr<CsvSample> SampleCsv(const Tensor& text, char delimiter,
                                    const ReadOptions& options);

// What a column's name says about whether it holds keys, from least to most.
enum class KeyName : uint8_t {
  kOther,
  kIndex,  // pandas' row labels: "", "index", "Unnamed: 0".
  kNoun,   // "word", "item", "name" and the like.
  kId,     // "id", "key", "item_id", "movieId".
};
KeyName ClassifyName(std::string_view name);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_TEXT_CSV_SAMPLE_H_
