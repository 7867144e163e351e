#ifndef ROWCALL_CORE_STORAGE_DISK_DISK_ROWS_H_
#define ROWCALL_CORE_STORAGE_DISK_DISK_ROWS_H_

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/descriptor.h"
#include "core/base/mutex.h"
#include "core/storage/disk/disk.h"
#include "core/storage/row_store.h"

namespace rowcall {

// Direct I/O on any device takes multiples of this, at addresses that are too.
inline constexpr size_t kSectorBytes = 4096;

struct alignas(kSectorBytes) Sector {
  std::byte bytes[kSectorBytes];
};

// How rows lie in a file. A block is one sector, or as many as one row needs.
// No row crosses a block's end, so a row takes one read and one checksum.
struct BlockLayout {
  explicit BlockLayout(size_t row_bytes)
      : row_bytes(row_bytes),
        sectors((row_bytes + kSectorBytes - 1) / kSectorBytes),
        rows(bytes() / row_bytes) {}

  size_t bytes() const { return sectors * kSectorBytes; }
  uint64_t BlockOf(uint64_t slot) const { return slot / rows; }
  size_t OffsetOf(uint64_t slot) const { return slot % rows * row_bytes; }
  uint64_t BlocksFor(uint64_t slots) const { return (slots + rows - 1) / rows; }

  size_t row_bytes;
  size_t sectors;
  size_t rows;
};

// What a RowStore is to a table in memory: a growable array of rows, here in a
// file of the server's own. Each block's checksum stays in memory, so a device
// that loses or misplaces a write is caught as well as one that flips a bit.
//
// A row here has no address. It has a handle, which passes for one until a
// Fetch replaces it. Reading is thread-safe, also while other rows of the same
// block are written. Reserve() is for one thread at a time.
class DiskRows {
 public:
  static absl::StatusOr<std::unique_ptr<DiskRows>> Create(
      std::shared_ptr<Disk> disk, const TableInfo& table);
  ~DiskRows();

  // No address in a process has the top bit set.
  static RowAddress HandleOf(uint64_t slot) {
    return std::bit_cast<RowAddress>(slot | kHandleBit);
  }
  static bool IsHandle(RowAddress row) {
    return std::bit_cast<uint64_t>(row) >= kHandleBit;
  }
  static uint64_t SlotOf(RowAddress handle) {
    return std::bit_cast<uint64_t>(handle) - kHandleBit;
  }

  // What that many slots take of the disk, and of memory once they are loaded.
  static int64_t FileBytes(size_t row_bytes, uint64_t slots);
  static int64_t MemoryBytes(size_t row_bytes, uint64_t slots);
  // What Stage() may hold.
  static constexpr size_t kStageBytes = size_t{8} << 20;

  // Makes the slots below `slots` exist, and claims their space on the disk.
  absl::Status Reserve(uint64_t slots);

  // For a load. Copies the rows, and writes them once there are enough to fill
  // blocks in whatever order they came. Call Flush() after the last.
  absl::Status Stage(std::span<const SlotRow> rows);
  absl::Status Flush();
  // For a delta. Changes the rows in the file and in the cache; a slot's last
  // row wins. After a failure it may be repeated.
  absl::Status Update(std::vector<SlotRow> rows);

  // Note this before reading a block, and pass it to Check() with what the read
  // returned: a count of bytes, or a negated errno.
  uint32_t ChecksumOf(uint64_t block) const { return Checksum(block); }
  // Fails with ABORTED if a write got in the way, so that the block must be
  // read again, and with UNAVAILABLE if the disk is at fault.
  absl::Status Check(uint64_t block, uint32_t checksum, const Sector* content,
                     int64_t result) const;
  // Whether it ever was. A new version should then not build on these rows.
  bool damaged() const { return damaged_; }

  const BlockLayout& layout() const { return layout_; }
  int descriptor() const { return file_.get(); }
  RowCache& cache() const { return disk_->cache(); }
  RowCache::Table cached() const { return cached_; }

 private:
  static constexpr uint64_t kHandleBit = uint64_t{1} << 63;

  DiskRows(std::shared_ptr<Disk> disk, const TableInfo& table, Descriptor file);

  std::atomic_ref<uint32_t> Checksum(uint64_t block) const;
  absl::Status Write(std::vector<SlotRow>& rows);
  absl::Status WriteRun(std::span<const SlotRow> rows);
  absl::Status WriteStaged() ABSL_EXCLUSIVE_LOCKS_REQUIRED(stage_mutex_);

  const std::shared_ptr<Disk> disk_;
  const std::string name_;
  const BlockLayout layout_;
  const Descriptor file_;
  const RowCache::Table cached_;
  RowStore checksums_{sizeof(uint32_t)};
  uint64_t blocks_ = 0;
  mutable std::atomic<bool> damaged_ = false;

  Mutex stage_mutex_;
  Pages stage_ ABSL_GUARDED_BY(stage_mutex_);
  std::vector<SlotRow> staged_ ABSL_GUARDED_BY(stage_mutex_);
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_STORAGE_DISK_DISK_ROWS_H_
