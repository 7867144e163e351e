#ifndef ROWCALL_CORE_STORAGE_DENSE_SLOTS_H_
#define ROWCALL_CORE_STORAGE_DENSE_SLOTS_H_

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <utility>

#include "core/partition/partition.h"

namespace rowcall {

// Maps a dense table's ids to their slots on one shard. It agrees with
// Partition::Locate(), but is made for the lookup's inner loop: it does not
// divide, and it returns kAbsent for any id that the shard does not hold.
class DenseSlots {
 public:
  static constexpr uint64_t kAbsent = ~uint64_t{0};

  DenseSlots() = default;

  // For a table that has grown from `base_rows` to `rows`.
  DenseSlots(const Placement& placement, int64_t base_rows, int64_t rows) {
    const auto& [layout, shard] = placement;
    const Partition partition(layout.strategy, layout.shards, base_rows);
    const int64_t base = partition.BaseRowsOf(shard);
    base_ = Run(partition.IdAt({shard, 0}),
                layout.strategy == Strategy::kMod ? layout.shards : 1, base);
    added_ = Run(base_rows + shard, layout.shards,
                 partition.RowsOf(shard, rows) - base);
  }

  uint64_t Find(int64_t id) const {
    if (const uint64_t i = base_.Place(id); i < base_.count) [[likely]] {
      return i;
    }
    const uint64_t i = added_.Place(id);
    return i < added_.count ? base_.count + i : kAbsent;
  }

  // The ids of the slots from `slot` on. Those may lie beyond size(), as a
  // table grows.
  void IdsFrom(uint64_t slot, std::span<int64_t> ids) const {
    const uint64_t in_base = std::min<uint64_t>(
        ids.size(), base_.count - std::min(slot, base_.count));
    base_.IdsFrom(slot, ids.first(in_base));
    added_.IdsFrom(slot + in_base - base_.count, ids.subspan(in_base));
  }

  uint64_t size() const { return base_.count + added_.count; }

 private:
  // `count` ids that are `step` apart.
  struct Run {
    Run() = default;
    Run(uint64_t first, uint64_t step, uint64_t count)
        : first(first), step(step), count(count), twos(std::countr_zero(step)) {
      // Newton's iteration doubles the correct low bits each time.
      const uint64_t odd = step >> twos;
      for (int i = 0; i < 6; ++i) inverse *= 2 - odd * inverse;
    }

    // Multiplying by the inverse and rotating permutes the 64-bit numbers, and
    // takes `i * step` to `i`. So no other id lands below `count`.
    uint64_t Place(int64_t id) const {
      return std::rotr((static_cast<uint64_t>(id) - first) * inverse, twos);
    }

    void IdsFrom(uint64_t place, std::span<int64_t> ids) const {
      const uint64_t stride = step;  // A write to `ids` might change a member.
      uint64_t next = first + place * stride;
#pragma GCC unroll 8
      for (int64_t& id : ids) {
        id = static_cast<int64_t>(std::exchange(next, next + stride));
      }
    }

    uint64_t first = 0;
    uint64_t step = 1;
    uint64_t count = 0;
    uint64_t inverse = 1;  // Of the step's odd factor, modulo 2^64.
    int twos = 0;          // The step's factors of two.
  };

  Run base_;
  Run added_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_STORAGE_DENSE_SLOTS_H_
