#ifndef ROWCALL_CLIENT_LOADTEST_LOG_COLUMN_H_
#define ROWCALL_CLIENT_LOADTEST_LOG_COLUMN_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/formats/text/lines.h"

namespace rowcall::loadtest {

// Where the ids are in a log that has columns.
struct LogColumn {
  Records records;  // Next() gives the first row.
  size_t index = 0;
  size_t width = 0;  // How many cells a row has.
  bool has_header = false;
};

// `choice` is a name in the header or, for a log that has none, a number
// from 1.
absl::StatusOr<LogColumn> FindLogColumn(const Lines& lines,
                                        const std::string& choice);

// Whether a header's `cell` is `name`, in any case.
bool SameName(std::string_view cell, const std::string& name);

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_LOG_COLUMN_H_
