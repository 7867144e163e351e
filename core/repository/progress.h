#ifndef ROWCALL_CORE_REPOSITORY_PROGRESS_H_
#define ROWCALL_CORE_REPOSITORY_PROGRESS_H_

#include <cstdint>
#include <functional>
#include <string_view>

#include "absl/status/status.h"

namespace rowcall {

// Hears, often and on the writer's thread, how many of a table's rows have been
// written. An error abandons the new version, which leaves no trace.
using Progress = std::function<absl::Status(std::string_view table,
                                            int64_t done, int64_t total)>;

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_PROGRESS_H_
