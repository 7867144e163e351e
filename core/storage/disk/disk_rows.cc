#include "core/storage/disk/disk_rows.h"

#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

#include "core/base/assert.h"
#include "core/base/parallel.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/storage/table_info.h"

namespace rowcall {
namespace {

// Two values that no block's checksum has.
constexpr uint32_t kNeverWritten = 0;
constexpr uint32_t kBeingWritten = 1;

// A longer write would hold up the reads behind it.
constexpr size_t kRunBytes = size_t{512} << 10;

uint32_t HashBlock(const Sector* content, size_t bytes) {
  return std::max<uint32_t>(XXH3_64bits(content, bytes), kBeingWritten + 1);
}

}  // namespace

absl::StatusOr<std::unique_ptr<DiskRows>> DiskRows::Create(
    std::shared_ptr<Disk> disk, const TableInfo& table) {
  ASSIGN_OR_RETURN(Descriptor file, disk->CreateFile());
  return std::unique_ptr<DiskRows>(
      new DiskRows(std::move(disk), table, std::move(file)));
}

DiskRows::DiskRows(std::shared_ptr<Disk> disk, const TableInfo& table,
                   Descriptor file)
    : disk_(std::move(disk)),
      name_(table.name),
      layout_(FormatOf(table).bytes()),
      file_(std::move(file)),
      cached_(disk_->cache().Open(layout_.row_bytes)) {}

DiskRows::~DiskRows() { cache().Close(cached_); }

int64_t DiskRows::FileBytes(size_t row_bytes, uint64_t slots) {
  const BlockLayout layout(row_bytes);
  return static_cast<int64_t>(layout.BlocksFor(slots) * layout.bytes());
}

int64_t DiskRows::MemoryBytes(size_t row_bytes, uint64_t slots) {
  return static_cast<int64_t>(BlockLayout(row_bytes).BlocksFor(slots) *
                              sizeof(uint32_t));
}

std::atomic_ref<uint32_t> DiskRows::Checksum(uint64_t block) const {
  return std::atomic_ref(*reinterpret_cast<uint32_t*>(checksums_.At(block)));
}

absl::Status DiskRows::Reserve(uint64_t slots) {
  if (slots <= blocks_ * layout_.rows) return absl::OkStatus();
  if (slots > RowCache::kMostSlots) {
    return ResourceExhausted("{} rows are too many for one shard", slots);
  }
  // Keys are added one at a time, which should not take a call each.
  const uint64_t blocks =
      std::max(layout_.BlocksFor(slots), blocks_ + blocks_ / 1024);
  const auto more = static_cast<int64_t>((blocks - blocks_) * layout_.bytes());
  errno = posix_fallocate(file_.get(),
                          static_cast<off_t>(blocks_ * layout_.bytes()), more);
  if (errno != 0) {
    return ErrnoError(fmt::format("cannot claim {} in {}", FormatBytes(more),
                                  Quote(disk_->options().directory)));
  }
  RETURN_IF_ERROR(checksums_.Reserve(blocks));
  blocks_ = blocks;
  return absl::OkStatus();
}

absl::Status DiskRows::Check(uint64_t block, uint32_t checksum,
                             const Sector* content, int64_t result) const {
  std::string fault;
  if (result < 0) {
    fault = std::generic_category().message(static_cast<int>(-result));
  } else if (std::cmp_less(result, layout_.bytes())) {
    fault = fmt::format("got {} of {} bytes", result, layout_.bytes());
  } else {
    // A write changes only rows that nobody reads, so either content will do.
    const uint32_t found = HashBlock(content, layout_.bytes());
    if (found == checksum) return absl::OkStatus();
    const uint32_t now = Checksum(block);
    if (found == now) return absl::OkStatus();
    if (now != checksum || now == kBeingWritten) return absl::AbortedError("");
    fault = "its checksum is wrong";
  }
  damaged_ = true;
  return Unavailable("table {}: cannot read block {} from the disk: {}",
                     Quote(name_), block, fault);
}

// Writes rows that are in consecutive blocks, with one call.
absl::Status DiskRows::WriteRun(std::span<const SlotRow> rows) {
  const uint64_t first = layout_.BlockOf(rows.front().slot);
  const uint64_t count = layout_.BlockOf(rows.back().slot) + 1 - first;
  const auto offset = [&](uint64_t i) {
    return static_cast<off_t>((first + i) * layout_.bytes());
  };
  std::vector<Sector> run(count * layout_.sectors);
  const auto block = [&](uint64_t i) { return &run[i * layout_.sectors]; };

  std::vector<uint32_t> checksums(count);
  for (uint64_t i = 0; i < count; ++i) {
    const auto changed = rows.first(
        std::ranges::lower_bound(rows, (first + i + 1) * layout_.rows, {},
                                 &SlotRow::slot) -
        rows.begin());
    rows = rows.subspan(changed.size());
    checksums[i] = Checksum(first + i);
    if (checksums[i] != kNeverWritten && changed.size() < layout_.rows) {
      const ssize_t got =
          pread(file_.get(), block(i), layout_.bytes(), offset(i));
      RETURN_IF_ERROR(
          Check(first + i, checksums[i], block(i), got < 0 ? -errno : got));
    }
    for (const auto [slot, row] : changed) {
      std::memcpy(
          reinterpret_cast<std::byte*>(block(i)) + layout_.OffsetOf(slot), row,
          layout_.row_bytes);
    }
  }

  for (uint64_t i = 0; i < count; ++i) Checksum(first + i) = kBeingWritten;
  const size_t size = run.size() * kSectorBytes;
  errno = ENOSPC;  // What a short write means.
  const bool written =
      std::cmp_equal(pwrite(file_.get(), run.data(), size, offset(0)), size);
  const absl::Status status =
      written
          ? absl::OkStatus()
          : ErrnoError("cannot write to " + Quote(disk_->options().directory));
  for (uint64_t i = 0; i < count; ++i) {
    const uint32_t changed = HashBlock(block(i), layout_.bytes());
    // A write that fails may have changed some of its blocks all the same.
    const bool is_changed =
        written ||
        (pread(file_.get(), block(i), layout_.bytes(), offset(i)) > 0 &&
         HashBlock(block(i), layout_.bytes()) == changed);
    Checksum(first + i) = is_changed ? changed : checksums[i];
  }
  return status;
}

absl::Status DiskRows::Write(std::vector<SlotRow>& rows) {
  if (!std::ranges::is_sorted(rows, {}, &SlotRow::slot)) {
    std::ranges::stable_sort(rows, {}, &SlotRow::slot);
  }
  const auto same_slot = [](SlotRow a, SlotRow b) { return a.slot == b.slot; };
  rows.erase(rows.begin(),
             std::unique(rows.rbegin(), rows.rend(), same_slot).base());

  std::vector<std::span<const SlotRow>> runs;
  const uint64_t longest = std::max<uint64_t>(1, kRunBytes / layout_.bytes());
  for (auto begin = rows.begin(), end = begin; end != rows.end(); begin = end) {
    const uint64_t first = layout_.BlockOf(begin->slot);
    // `last` is the block after the run so far.
    for (uint64_t last = first; last < first + longest;) {
      const auto before = end;
      ++last;
      while (end != rows.end() && end->slot < last * layout_.rows) ++end;
      if (end == before) break;
    }
    runs.emplace_back(begin, end);
  }
  // A delta's rows are scattered, and each waits for a read and a write.
  const size_t threads = std::clamp<size_t>(runs.size() / 32, 1, 8);
  return RunInParallel(runs.size(), threads,
                       [&](size_t i) { return WriteRun(runs[i]); });
}

absl::Status DiskRows::Update(std::vector<SlotRow> rows) {
  RETURN_IF_ERROR(Write(rows));
  cache().Overwrite(cached_, rows);
  return absl::OkStatus();
}

absl::Status DiskRows::Stage(std::span<const SlotRow> rows) {
  const size_t row_bytes = layout_.row_bytes;
  const size_t most = kStageBytes / (row_bytes + 2 * sizeof(SlotRow)) + 1;
  const MutexLock lock(stage_mutex_);
  if (stage_.size() == 0) {
    ASSIGN_OR_RETURN(stage_, Pages::Allocate(most * row_bytes));
  }
  for (const auto [slot, row] : rows) {
    std::byte* copy = stage_.data() + staged_.size() * row_bytes;
    std::memcpy(copy, row, row_bytes);
    staged_.push_back({slot, copy});
    if (staged_.size() == most) RETURN_IF_ERROR(WriteStaged());
  }
  return absl::OkStatus();
}

absl::Status DiskRows::WriteStaged() {
  absl::Status status = Write(staged_);
  staged_.clear();
  return status;
}

absl::Status DiskRows::Flush() {
  const MutexLock lock(stage_mutex_);
  RETURN_IF_ERROR(WriteStaged());
  stage_ = {};
  staged_.shrink_to_fit();
  return absl::OkStatus();
}

}  // namespace rowcall
