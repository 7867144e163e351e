#include "core/repository/block_writer.h"

#include <algorithm>
#include <utility>

#include "core/base/status.h"
#include "core/repository/checksum.h"
#include "core/repository/validate.h"

namespace rowcall {

BlockWriter::BlockWriter(File file, int64_t expected_size)
    : file_(std::move(file)) {
  // A small block stays in the reader's cache between its checksum and its
  // copy. Only a huge file gets larger ones, to keep its list short.
  constexpr int64_t kMostBlocks = 1 << 16;
  while (expected_size > block_size() * kMostBlocks &&
         block_size() < kLargestBlock) {
    block_size_ *= 2;
  }
}

absl::Status BlockWriter::Append(std::span<const std::byte> bytes) {
  size_ += std::ssize(bytes);
  while (!bytes.empty()) {
    const auto piece =
        bytes.first(std::min(bytes.size(), block_size_ - pending_.size()));
    bytes = bytes.subspan(piece.size());
    if (piece.size() == block_size_) {
      RETURN_IF_ERROR(WriteBlock(piece));
      continue;
    }
    pending_.insert(pending_.end(), piece.begin(), piece.end());
    if (pending_.size() < block_size_) break;
    RETURN_IF_ERROR(WriteBlock(pending_));
    pending_.clear();
  }
  return absl::OkStatus();
}

absl::Status BlockWriter::WriteBlock(std::span<const std::byte> block) {
  constexpr int64_t kMostUnsynced = int64_t{32} << 20;
  checksums_ += Checksum(block);
  RETURN_IF_ERROR(file_.Append(block));
  unsynced_ += std::ssize(block);
  if (unsynced_ >= kMostUnsynced) {
    file_.StartSync();
    unsynced_ = 0;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> BlockWriter::Finish() {
  if (!pending_.empty()) RETURN_IF_ERROR(WriteBlock(pending_));
  RETURN_IF_ERROR(file_.Sync());
  return std::move(checksums_);
}

}  // namespace rowcall
