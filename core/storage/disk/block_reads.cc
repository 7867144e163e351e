#include "core/storage/disk/block_reads.h"

#include <cstring>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "core/base/assert.h"
#include "core/base/status.h"

namespace rowcall {

BlockReads::BlockReads(std::vector<Miss> misses) : misses_(std::move(misses)) {
  ROWCALL_ASSERT(!misses_.empty());
}

std::optional<BlockReads::Read> BlockReads::Take(Clock::time_point now) {
  const MutexLock lock(mutex_);
  if (taken_ == misses_.size() || !StartStep(now, "before the disk was read")) {
    return std::nullopt;
  }
  const size_t first = taken_;
  const DiskRows* table = misses_[first].table;
  const uint64_t block = table->layout().BlockOf(misses_[first].slot);
  const uint64_t end = (block + 1) * table->layout().rows;
  while (taken_ < misses_.size() && misses_[taken_].table == table &&
         misses_[taken_].slot < end) {
    ++taken_;
  }
  return Read{std::span(misses_).subspan(first, taken_ - first), block,
              table->ChecksumOf(block)};
}

absl::Status BlockReads::Finish(Read& read, const Sector* content,
                                int64_t result) {
  const DiskRows& table = read.table();
  const BlockLayout& layout = table.layout();
  absl::Status verdict =
      table.Check(read.block, read.checksum, content, result);
  if (absl::IsAborted(verdict) && !done()) {
    read.checksum = table.ChecksumOf(read.block);
    return verdict;
  }
  absl::InlinedVector<SlotRow, 16> rows;
  if (verdict.ok()) {
    for (const Miss& miss : read.misses) {
      rows.push_back({miss.slot, reinterpret_cast<RowAddress>(content) +
                                     layout.OffsetOf(miss.slot)});
    }
    // While the version is held, no delta can have made these rows stale.
    table.cache().Insert(table.cached(), rows);
  }

  const MutexLock lock(mutex_);
  for (size_t i = 0; i < rows.size() && !done(); ++i) {
    std::memcpy(read.misses[i].out, rows[i].row, layout.row_bytes);
  }
  EndStep(verdict, taken_ == misses_.size());
  return absl::IsAborted(verdict) ? absl::OkStatus() : verdict;
}

}  // namespace rowcall
