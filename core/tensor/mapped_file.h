// Maps files, and detects that another process has changed one. Reading a
// mapped file that is being written gives a mix of old and new bytes, or SIGBUS
// beyond its new end. So each mapping is recorded with its file's size and
// modification time, which the functions below compare. Thread-safe.

#ifndef ROWCALL_CORE_TENSOR_MAPPED_FILE_H_
#define ROWCALL_CORE_TENSOR_MAPPED_FILE_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "rowcall/tensor.h"

namespace rowcall {

// A whole file, mapped read-only for as long as a copy of `owner` lives.
struct MappedFile {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;  // Null for an empty file.

  static absl::StatusOr<MappedFile> Open(const std::string& path);
};

// Fails with DATA_LOSS if `view` is of a file that has been written to since it
// was mapped. Call it after the last read, and before relying on what was read.
// A file that was deleted, or replaced by a rename, has not been written to.
absl::Status CheckUnchanged(const Tensor& view);

// The error for a SIGBUS at `address`, if that is in a mapped file. It takes a
// lock that is never held while a mapped file is read.
std::optional<absl::Status> ExplainBusError(const void* address);

}  // namespace rowcall

#endif  // ROWCALL_CORE_TENSOR_MAPPED_FILE_H_
