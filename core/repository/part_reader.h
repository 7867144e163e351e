// Reads parts. No byte is returned before its block's checksum has been
// verified.

#ifndef ROWCALL_CORE_REPOSITORY_PART_READER_H_
#define ROWCALL_CORE_REPOSITORY_PART_READER_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/repository/file.h"
#include "core/repository/manifest.h"

namespace rowcall {

// Reads any range of a part's bytes, by reading and verifying the whole blocks
// around it. Consecutive ranges read each block only once. `file` and `part`
// must outlive it.
class BlockReader {
 public:
  BlockReader(const File& file, const Part& part) : file_(file), part_(part) {}

  // The range must lie in the file. The result lasts until the next call.
  absl::StatusOr<std::span<const std::byte>> Read(int64_t offset, int64_t size);

 private:
  const File& file_;
  const Part& part_;
  std::vector<std::byte> buffer_;  // Starts with the bytes [begin_, end_).
  int64_t begin_ = 0;
  int64_t end_ = 0;  // At the end of a block.
};

// Consecutive rows of a part. A list that the part does not have is empty.
struct RowBatch {
  int64_t count = 0;
  std::span<const int64_t> ids;
  std::span<const std::string_view> keys;
  std::span<const std::byte> rows;
};

// Reads a part's rows together with their keys, a batch at a time, for loading
// and folding. `file` and `part` must outlive it.
class PartReader {
 public:
  PartReader(const File& file, const Part& part);

  // The best end for a batch that starts at row `first`. It is at the end of a
  // block, so the batch stays in the CPU's cache and few bytes carry over to
  // the next.
  int64_t BatchEnd(int64_t first) const;

  // Rows [first, last). The result lasts until the next call.
  absl::StatusOr<RowBatch> Read(int64_t first, int64_t last);

 private:
  absl::Status ReadNumbers(int64_t first, int64_t last);
  absl::Status ReadStrings(int64_t first, int64_t last);

  const File& file_;
  const Part& part_;
  int64_t row_bytes_;
  BlockReader row_reader_;
  BlockReader number_reader_;
  BlockReader text_reader_;
  std::vector<int64_t> numbers_;
  std::vector<std::string_view> strings_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_PART_READER_H_
