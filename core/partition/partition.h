// Which shard holds which row. These rules belong to the protocol: routers,
// servers and repositories of different releases must agree on them.

#ifndef ROWCALL_CORE_PARTITION_PARTITION_H_
#define ROWCALL_CORE_PARTITION_PARTITION_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "rowcall/description.h"

namespace rowcall {

inline constexpr int kMaxShards = 4096;

std::string_view Name(Strategy strategy);
std::optional<Strategy> ParseStrategy(std::string_view name);

// How a cluster spreads tables over its shards. All its servers must have the
// same layout.
struct Layout {
  int shards = 1;
  Strategy strategy = Strategy::kMod;
  // Every shard holds the whole of a table whose rows take fewer bytes.
  int64_t mirror_below = int64_t{8} << 20;

  bool operator==(const Layout&) const = default;
};

// One server's place in a cluster.
struct Placement {
  Layout layout;
  int shard = 0;
};

// Maps the ids of a dense table to shards, and back. Routers use it to send
// each id to its shard, and repositories to split a table into parts. The
// strategy splits the first `base_rows` ids. Ids that deltas append go to the
// shards in turn, starting at shard 0, so no row ever moves.
class Partition {
 public:
  Partition(Strategy strategy, int shards, int64_t base_rows)
      : strategy_(strategy),
        shards_(shards),
        base_rows_(base_rows),
        small_(base_rows / shards),
        large_shards_(base_rows % shards) {}

  struct Location {
    int shard;
    int64_t index;  // Among the shard's rows, which are in id order.
  };

  // `id` must not be negative.
  Location Locate(int64_t id) const {
    if (id >= base_rows_) {
      const int64_t added = id - base_rows_;
      const auto shard = static_cast<int>(added % shards_);
      return {shard, BaseRowsOf(shard) + added / shards_};
    }
    if (strategy_ == Strategy::kMod) {
      return {static_cast<int>(id % shards_), id / shards_};
    }
    const int64_t rest = id - large_shards_ * (small_ + 1);
    if (rest < 0)
      return {static_cast<int>(id / (small_ + 1)), id % (small_ + 1)};
    return {static_cast<int>(large_shards_ + rest / small_), rest % small_};
  }

  // The inverse of Locate().
  int64_t IdAt(Location location) const;

  int64_t BaseRowsOf(int shard) const {
    return small_ + (shard < large_shards_ ? 1 : 0);
  }

  // The rows that `shard` holds of a table that has grown to `rows`.
  int64_t RowsOf(int shard, int64_t rows) const;

 private:
  Strategy strategy_;
  int64_t shards_;
  int64_t base_rows_;
  int64_t small_;         // The rows of a shard without an extra one.
  int64_t large_shards_;  // How many shards have an extra one.
};

// SplitMix64's finaliser.
constexpr uint64_t HashKey(int64_t key) {
  auto bits = static_cast<uint64_t>(key);
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// XXH3, 64 bits, seed 0.
uint64_t HashKey(std::string_view key);

// Scales the hash's upper half to [0, shards), which leaves the lower half
// evenly spread within a shard for its index to use.
constexpr int ShardOfHash(uint64_t hash, int shards) {
  return static_cast<int>((hash >> 32) * static_cast<uint64_t>(shards) >> 32);
}

}  // namespace rowcall

#endif  // ROWCALL_CORE_PARTITION_PARTITION_H_
