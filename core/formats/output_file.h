#ifndef ROWCALL_CORE_FORMATS_OUTPUT_FILE_H_
#define ROWCALL_CORE_FORMATS_OUTPUT_FILE_H_

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <utility>

#include "absl/status/status.h"

namespace rowcall {

// Is given every byte of a file once, in order.
using ByteSink = std::function<absl::Status(std::span<const std::byte>)>;

using Producer = std::function<absl::Status(const ByteSink&)>;

// Creates or replaces `path` with what `produce` gives to its sink. The file
// appears whole or not at all, and readers of an old one are not disturbed.
absl::Status WriteFileAtomically(const std::string& path,
                                 const Producer& produce);

// The same for files that belong together, each a path and its producer. None
// appears before all are on disk.
absl::Status WriteFilesAtomically(
    std::span<const std::pair<std::string, Producer>> files);

// Writes to a file descriptor. On failure, returns false with `errno` set.
bool WriteAll(int file, std::span<const std::byte> bytes);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_OUTPUT_FILE_H_
