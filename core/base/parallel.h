#ifndef ROWCALL_CORE_BASE_PARALLEL_H_
#define ROWCALL_CORE_BASE_PARALLEL_H_

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace rowcall {

// Calls `task` with each number below `count`, in order, on this thread and on
// up to `threads - 1` new ones. After an error it starts no more, and returns
// that error.
absl::Status RunInParallel(size_t count, size_t threads,
                           absl::FunctionRef<absl::Status(size_t)> task);

}  // namespace rowcall

#endif  // ROWCALL_CORE_BASE_PARALLEL_H_
