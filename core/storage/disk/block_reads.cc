#include "core/storage/disk/block_reads.h"

#include <cstring>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "core/base/assert.h"
#include "core/base/status.h"

namespace rowcall {

BlockReads::BlockReads(std::vector<Miss> misses, Terms terms)
    : deadline_(terms.deadline),
      misses_(std::move(misses)),
      terms_(std::move(terms)) {
  ROWCALL_ASSERT(!misses_.empty());
}

absl::Status BlockReads::status() const {
  const MutexLock lock(mutex_);
  return status_;
}

void BlockReads::Cancel() {
  const MutexLock lock(mutex_);
  terms_.wake = nullptr;
  End(absl::CancelledError());
}

// The first status stands.
void BlockReads::End(absl::Status status) {
  if (unfinished_ == 0) {
    terms_.version = nullptr;
    misses_ = std::vector<Miss>();
  }
  if (done_) return;
  status_ = std::move(status);
  done_ = true;
  if (terms_.wake) terms_.wake();
}

std::optional<BlockReads::Read> BlockReads::Take(Clock::time_point now) {
  const MutexLock lock(mutex_);
  if (done_ || taken_ == misses_.size()) return std::nullopt;
  if (now >= deadline_) {
    End(DeadlineExceeded("the deadline passed before the disk was read"));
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
  ++unfinished_;
  return Read{std::span(misses_).subspan(first, taken_ - first), block,
              table->ChecksumOf(block)};
}

absl::Status BlockReads::Finish(Read& read, const Sector* content,
                                int64_t result) {
  const DiskRows& table = read.table();
  const BlockLayout& layout = table.layout();
  absl::Status verdict =
      table.Check(read.block, read.checksum, content, result);
  if (absl::IsAborted(verdict) && !done_) {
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
  for (size_t i = 0; i < rows.size() && !done_; ++i) {
    std::memcpy(read.misses[i].out, rows[i].row, layout.row_bytes);
  }
  const bool all_read = --unfinished_ == 0 && taken_ == misses_.size();
  if (done_ || all_read || !verdict.ok()) End(verdict);
  return absl::IsAborted(verdict) ? absl::OkStatus() : verdict;
}

}  // namespace rowcall
