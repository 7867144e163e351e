// Covers the lists and the columns of a load test's id log.

#include <cstdlib>

#include "client/loadtest/id_text.h"
#include "client/loadtest/log_column.h"
#include "tests/fuzz/reader_fuzzing.h"

namespace rowcall::loadtest {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Tensor file = AsFile(data, size);
  const std::string_view text = AsText(file);
  for (const std::string_view id : SplitIds(text)) ParseId(id);
  if (IsKeyList(text)) SplitKeys(text).IgnoreError();
  CheckQuotedCells(text).IgnoreError();
  for (const char* choice : {"1", "2", "id"}) {
    const absl::StatusOr<LogColumn> column = FindLogColumn(Lines(file), choice);
    if (column.ok() && column->index >= column->width) std::abort();
  }
  return 0;
}

}  // namespace rowcall::loadtest
