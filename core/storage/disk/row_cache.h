#ifndef ROWCALL_CORE_STORAGE_DISK_ROW_CACHE_H_
#define ROWCALL_CORE_STORAGE_DISK_ROW_CACHE_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/mutex.h"
#include "core/kernels/row_format.h"
#include "core/tensor/pages.h"

namespace rowcall {

// A row, and its place in its table.
struct SlotRow {
  uint64_t slot;
  RowAddress row;
};

// Keeps the most read rows of all of a server's tables on disk in one block of
// memory. It holds single rows, since a page around a hot row is mostly cold.
//
// The policy is S3-FIFO (Yang et al., SOSP 2023), which a scan cannot flush. A
// new row joins a small queue, and moves to the main one only if it is read
// again there or soon after it has left. The main queue sends a row round again
// for each time that it was read. Each queue is a ring of bytes, so rows of any
// sizes share the memory without fragmenting it.
//
// Readers take no lock, and use rows where they lie. The space of an evicted
// row is reused only once every Reading that could have found it has ended.
// Nobody waits for that: a row for which there is no space is not cached.
// Thread-safe.
class RowCache {
 public:
  // Stands for one table's rows, from Open() to Close().
  enum class Table : uint32_t {};

  // Keeps the rows that it finds in place. Hold it for milliseconds at most.
  class Reading {
   public:
    explicit Reading(RowCache& cache);
    Reading(const Reading&) = delete;
    ~Reading() { --*readers_; }

    // Sets each `out[i]` to the row of `slots[i]`, or to null.
    void Find(Table table, std::span<const uint64_t> slots,
              RowAddress* out) const;

   private:
    RowCache& cache_;
    std::atomic<int>* readers_;
  };

  static constexpr uint64_t kMostSlots = uint64_t{1} << 40;

  // Takes `bytes` of memory in all, as it fills.
  static absl::StatusOr<std::unique_ptr<RowCache>> Create(int64_t bytes);

  Table Open(size_t row_bytes);
  void Close(Table table);

  // Offers rows that lookups have missed.
  void Insert(Table table, std::span<const SlotRow> rows);
  // Changes those of the rows that are cached. Nobody may be reading them.
  void Overwrite(Table table, std::span<const SlotRow> rows);
  // Inserts each `rows[i]` whose forerunner, `old_slots[i]` of `old`, is in the
  // hotter half of the cache. Those rows stay until `old` is closed, as nothing
  // reads them before their version is served.
  void Warm(Table table, std::span<const SlotRow> rows, Table old,
            std::span<const uint64_t> old_slots);

  struct Counts {
    int64_t hits = 0;
    int64_t misses = 0;
    int64_t row_bytes = 0;  // Of the cached rows of open tables.
  };
  Counts counts() const;

 private:
  struct Entry;

  // A queue of entries. Positions count units from its creation, and never
  // wrap.
  struct Ring {
    uint64_t used() const { return head - tail; }

    uint32_t first = 0;  // Its first unit in the cache's memory.
    uint64_t size = 0;
    uint64_t spare = 0;  // What eviction keeps free, for readers to leave.
    uint64_t head = 0;
    uint64_t tail = 0;
    uint64_t retired = 0;   // The tail when the epoch last changed.
    uint64_t reusable = 0;  // No reader is before this.
  };

  struct TableState {
    bool open = false;
    size_t row_bytes = 0;
    int64_t entries = 0;
    // Of rows that Warm() inserted, while `forerunner` is open.
    uint64_t held_units = 0;
    std::optional<Table> forerunner;
  };

  // Rows with more hits are in the hotter half, as is a share of those with
  // just as many.
  struct Threshold {
    int hits = 0;
    double share = 1;
  };

  RowCache() = default;

  uint64_t UnitsOf(const TableState& state) const;  // For one row.
  Entry& At(uint32_t unit) const;
  std::atomic<uint32_t>& Bucket(uint64_t key) const;
  template <typename OnFound>
  void Probe(Table table, std::span<const uint64_t> slots,
             OnFound on_found) const;
  void ReleaseHeld(Table table) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Threshold SampleThreshold() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // The link that holds the key's entry, or else the 0 that ends its chain.
  std::atomic<uint32_t>& LinkTo(uint64_t key) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  TableState& StateOf(uint64_t key) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns the entry's first unit, or 0 if the ring has no space.
  uint32_t Allocate(Ring& ring, uint64_t units)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Reclaim() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Entry* Add(Ring& ring, uint64_t key, RowAddress row)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool MoveToMain(const Entry& entry, int hits)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Remove(const Entry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Each takes at most `steps` entries from its ring's tail.
  void TrimSmall(int steps) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TrimMain(int steps) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  uint16_t& Ghost(uint64_t key) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Pages entries_;
  int unit_bits_ = 0;  // Entries are whole units, which 32 bits can number.
  Pages buckets_;      // The first entry of each chain of a hash table.
  Pages ghosts_;       // Fingerprints of keys that left the small queue unread.

  alignas(64) std::atomic<uint64_t> epoch_ = 0;
  std::array<std::atomic<int>, 2> readers_{};  // By the parity of their epoch.
  std::atomic<int64_t> hits_ = 0;
  std::atomic<int64_t> misses_ = 0;

  alignas(64) mutable Mutex mutex_;
  Ring small_ ABSL_GUARDED_BY(mutex_);
  Ring main_ ABSL_GUARDED_BY(mutex_);
  std::vector<TableState> tables_ ABSL_GUARDED_BY(mutex_);
  uint64_t held_units_ ABSL_GUARDED_BY(mutex_) = 0;  // Of all tables.
  uint64_t closed_units_ ABSL_GUARDED_BY(mutex_) =
      0;  // Of closed tables' rows.
  Threshold threshold_ ABSL_GUARDED_BY(mutex_);
  uint64_t resample_at_ ABSL_GUARDED_BY(mutex_) = 0;  // The main ring's head.
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_STORAGE_DISK_ROW_CACHE_H_
