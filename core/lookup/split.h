#ifndef ROWCALL_CORE_LOOKUP_SPLIT_H_
#define ROWCALL_CORE_LOOKUP_SPLIT_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "core/base/piece_reader.h"
#include "core/execute/shard_query.h"
#include "core/partition/partition.h"
#include "rowcall/description.h"

namespace rowcall {

// What became of one id. Only those that are kFound when the query is split are
// sent to a shard.
enum class Fate : uint8_t { kFound, kPadding, kMissing, kUnavailable, kRepeat };

// One shard's share of a query: what the shard is asked and, later, what it
// answered.
struct Share {
  static constexpr int kAnyShard = -1;  // The table is mirrored.

  int shard = kAnyShard;
  ShardQuery query;
  // The position in the query of each of its ids. Empty if it has them all.
  std::span<const uint32_t> positions;
  std::span<const uint32_t> bags;  // The bag of each of its runs.

  bool failed = false;
  PieceReader answer;
  std::span<const uint32_t> missing;
  std::string_view key_text;

  uint32_t PositionOf(size_t i) const {
    return positions.empty() ? i : positions[i];
  }
};

// Sorts one query's ids by the shard that holds them, making a Share for each
// such shard. It owns the lists that the shares point to, and moving it keeps
// those spans valid.
class Split {
 public:
  // `whole` is the query as a single shard would get it, without `lengths`:
  // `offsets` gives its bags, and is empty for a gather. Both stay borrowed.
  // Ids whose fate is already settled are not sent; `fates` may be empty if
  // there are none.
  Split(const ShardQuery& whole, std::span<const uint32_t> offsets,
        std::span<const Fate> fates, const TableInfo& table,
        const Layout& layout);
  Split() = default;
  // Gives `whole`, which has no ids, to each shard that has rows of its own.
  static Split ToAll(const ShardQuery& whole, const TableInfo& table,
                     const Layout& layout);

  // The most memory that splitting takes, for `ids` ids in `bags` bags. Only
  // the operation and the columns of `work` count.
  static int64_t MostBytes(const ShardQuery& work, int64_t ids, int64_t bags,
                           bool weighted, const TableInfo& table,
                           const Layout& layout);

  // In shard order. None is empty, except those of ToAll().
  std::span<Share> shares() { return shares_; }

 private:
  void KeepWhole(const ShardQuery& whole, std::span<const uint32_t> offsets,
                 int shard);
  void Deal(const ShardQuery& whole, std::span<const uint32_t> offsets,
            std::span<const uint16_t> owners, int shards);
  void CollectLists(const ShardQuery& whole, size_t width);

  std::vector<Share> shares_;
  // The shares' lists, end to end.
  std::vector<uint32_t> positions_;
  std::vector<uint32_t> lengths_;
  std::vector<uint32_t> bags_;
  std::vector<int64_t> integers_;
  std::vector<std::string_view> strings_;
  std::vector<float> factors_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_LOOKUP_SPLIT_H_
