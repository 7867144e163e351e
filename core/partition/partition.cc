#include "core/partition/partition.h"

#include <xxhash.h>

#include <algorithm>

namespace rowcall {

std::string_view Name(Strategy strategy) {
  return strategy == Strategy::kMod ? "mod" : "div";
}

std::optional<Strategy> ParseStrategy(std::string_view name) {
  if (name == "mod") return Strategy::kMod;
  if (name == "div") return Strategy::kDiv;
  return std::nullopt;
}

int64_t Partition::IdAt(Location location) const {
  const auto [shard, index] = location;
  if (const int64_t added = index - BaseRowsOf(shard); added >= 0) {
    return base_rows_ + added * shards_ + shard;
  }
  if (strategy_ == Strategy::kMod) return index * shards_ + shard;
  return shard * small_ + std::min<int64_t>(shard, large_shards_) + index;
}

int64_t Partition::RowsOf(int shard, int64_t rows) const {
  const int64_t added = rows - base_rows_;
  return BaseRowsOf(shard) + added / shards_ +
         (shard < added % shards_ ? 1 : 0);
}

uint64_t HashKey(std::string_view key) {
  return XXH3_64bits(key.data(), key.size());
}

}  // namespace rowcall
