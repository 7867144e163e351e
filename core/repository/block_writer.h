#ifndef ROWCALL_CORE_REPOSITORY_BLOCK_WRITER_H_
#define ROWCALL_CORE_REPOSITORY_BLOCK_WRITER_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/repository/file.h"

namespace rowcall {

// Writes a file and takes the checksum of each block on the way.
class BlockWriter {
 public:
  // `expected_size` need only be rough.
  BlockWriter(File file, int64_t expected_size);

  int64_t block_size() const { return block_size_; }
  int64_t size() const { return size_; }

  absl::Status Append(std::span<const std::byte> bytes);

  // Syncs the file and returns its checksums.
  absl::StatusOr<std::string> Finish();

 private:
  absl::Status WriteBlock(std::span<const std::byte> block);

  File file_;
  size_t block_size_ = size_t{256} << 10;
  std::vector<std::byte> pending_;  // Less than a block.
  int64_t size_ = 0;
  int64_t unsynced_ = 0;
  std::string checksums_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_BLOCK_WRITER_H_
