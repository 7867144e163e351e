#include "core/partition/partition.h"

#include <vector>

#include "gtest/gtest.h"

namespace rowcall {
namespace {

using Shards = std::vector<std::vector<int64_t>>;

Shards Deal(const Partition& partition, int shards, int64_t rows) {
  Shards dealt(shards);
  for (int64_t id = 0; id < rows; ++id) {
    const Partition::Location location = partition.Locate(id);
    EXPECT_EQ(location.index, dealt[location.shard].size());
    EXPECT_EQ(partition.IdAt(location), id);
    dealt[location.shard].push_back(id);
  }
  return dealt;
}

TEST(Partition, SplitsThirteenRowsAsTensorFlowDoes) {
  EXPECT_EQ(Deal({Strategy::kMod, 5, 13}, 5, 13),
            (Shards{{0, 5, 10}, {1, 6, 11}, {2, 7, 12}, {3, 8}, {4, 9}}));
  EXPECT_EQ(Deal({Strategy::kDiv, 5, 13}, 5, 13),
            (Shards{{0, 1, 2}, {3, 4, 5}, {6, 7, 8}, {9, 10}, {11, 12}}));
}

TEST(Partition, DealsAddedRowsWithoutMovingAny) {
  EXPECT_EQ(Deal({Strategy::kDiv, 2, 5}, 2, 8),
            (Shards{{0, 1, 2, 5, 7}, {3, 4, 6}}));
}

TEST(Partition, IdsAndCountsAgreeWithLocations) {
  for (const Strategy strategy : {Strategy::kMod, Strategy::kDiv}) {
    for (int64_t rows = 0; rows <= 12; ++rows) {
      for (int shards = 1; shards <= 14; ++shards) {
        const Partition partition(strategy, shards, rows);
        const Shards base = Deal(partition, shards, rows);
        const Shards grown = Deal(partition, shards, rows + 9);
        for (int shard = 0; shard < shards; ++shard) {
          std::vector<int64_t> ids(partition.BaseRowsOf(shard));
          for (int64_t i = 0; i < std::ssize(ids); ++i) {
            ids[i] = partition.IdAt({shard, i});
          }
          EXPECT_EQ(ids, base[shard]);
          EXPECT_EQ(partition.RowsOf(shard, rows + 9), grown[shard].size());
        }
      }
    }
  }
}

TEST(Partition, HandlesIdsBeyond32Bits) {
  const Partition partition(Strategy::kDiv, 3, int64_t{3} << 40);
  EXPECT_EQ(partition.Locate((int64_t{2} << 40) + 7).shard, 2);
  EXPECT_EQ(partition.Locate((int64_t{2} << 40) + 7).index, 7);
}

// Stored repositories and linked routers depend on these never changing.
TEST(KeyHash, IsFixed) {
  EXPECT_EQ(HashKey(int64_t{1}), 0x5692161d100b05e5);
  EXPECT_EQ(HashKey(std::string_view("")), 0x2d06800538d394c2);
  EXPECT_EQ(ShardOfHash(0x5692161d100b05e5, 3), 1);
  EXPECT_EQ(ShardOfHash(~uint64_t{0}, 7), 6);
}

}  // namespace
}  // namespace rowcall
