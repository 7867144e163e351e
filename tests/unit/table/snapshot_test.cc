#include "core/table/snapshot.h"

#include <cstring>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/table/shard_builder.h"
#include "gtest/gtest.h"
#include "tests/unit/tables.h"

namespace rowcall {
namespace {

using absl::StatusCode;

Placement Sharded(int shard, int shards, Strategy strategy = Strategy::kMod) {
  return {{.shards = shards, .strategy = strategy, .mirror_below = 0}, shard};
}

std::shared_ptr<const Snapshot> Load(const TableData& data,
                                     const Placement& placement = {}) {
  return Must(LoadSnapshot({{"t", data}}, placement));
}

// The first value of the row, if the shard has it.
template <typename Key>
std::optional<float> ValueOf(const Snapshot& snapshot, Key key) {
  RowAddress row = nullptr;
  snapshot.tables[0]->Resolve(std::span<const Key>(&key, 1), &row);
  if (row == nullptr) return std::nullopt;
  float value = 0;
  std::memcpy(&value, row, sizeof value);
  return value;
}

TableData Keyed(const Keys& keys) {
  TableData data = CountingTable(keys.size(), 1);
  data.keys = keys;
  return data;
}

TEST(LoadSnapshot, ShardHoldsItsOwnRowsOnly) {
  const auto ids_of = [](const Placement& placement) {
    const auto snapshot = Load(CountingTable(13, 2), placement);
    std::vector<int64_t> ids;
    for (int64_t id = -13; id < 26; ++id) {
      if (const auto value = ValueOf(*snapshot, id)) {
        EXPECT_EQ(value, 2 * id);
        ids.push_back(id);
      }
    }
    EXPECT_EQ(snapshot->tables[0]->holding().bytes, 8 * ids.size());
    return ids;
  };
  EXPECT_THAT(ids_of(Sharded(2, 5)), testing::ElementsAre(2, 7, 12));
  EXPECT_THAT(ids_of(Sharded(3, 5, Strategy::kDiv)),
              testing::ElementsAre(9, 10));
  EXPECT_THAT(ids_of(Sharded(13, 14)), testing::IsEmpty());
  EXPECT_THAT(ids_of({.layout = {.shards = 5}, .shard = 2}),
              testing::SizeIs(13));
}

TEST(LoadSnapshot, EachKeyIsOnTheShardOfItsHash) {
  std::vector<std::string> keys;
  keys.reserve(20'000);
  for (int i = 0; i < 20'000; ++i) keys.push_back("key " + std::to_string(i));
  const TableData data = Keyed(StringKeys(keys));
  const auto snapshot = Load(data, Sharded(1, 3));
  for (size_t i = 0; i < keys.size(); ++i) {
    const bool held = ShardOfHash(HashKey(keys[i]), 3) == 1;
    ASSERT_EQ(ValueOf<std::string_view>(*snapshot, keys[i]),
              held ? std::optional<float>(i) : std::nullopt);
  }
  EXPECT_EQ(ValueOf<int64_t>(*snapshot, 0), std::nullopt);

  const int64_t bytes = snapshot->tables[0]->holding().bytes;
  EXPECT_NEAR(EstimateTable(snapshot->model->tables[0], Sharded(1, 3),
                            data.keys.text.size(), false)
                  .memory,
              bytes, bytes / 30.0);
}

TEST(LoadSnapshot, RepeatedKeyFailsOnItsShard) {
  const TableData data = Keyed(IntegerKeys({5, -7, 9, -7}));
  const int shard = ShardOfHash(HashKey(-7), 2);
  const auto repeated =
      Fails(StatusCode::kInvalidArgument,
            "table \"t\": key -7 is repeated, at rows 1 and 3");
  EXPECT_THAT(LoadSnapshot({{"t", data}}, Sharded(shard, 2)), repeated);
  EXPECT_THAT(LoadSnapshot({{"t", data}}, {{.shards = 2}, 1 - shard}),
              repeated);
}

TEST(LoadSnapshot, FirstOfRepeatedWordsWins) {
  TableData data = Keyed(StringKeys({"a", "a", "b", "a", "c", "b"}));
  data.first_key_wins = true;
  const auto snapshot = Load(data);
  EXPECT_EQ(ValueOf<std::string_view>(*snapshot, "a"), 0);
  EXPECT_EQ(ValueOf<std::string_view>(*snapshot, "b"), 2);
  EXPECT_EQ(ValueOf<std::string_view>(*snapshot, "c"), 4);
  EXPECT_EQ(snapshot->model->tables[0].rows, 6);
  EXPECT_EQ(snapshot->tables[0]->holding().rows, 3);
}

TEST(LoadSnapshot, FingerprintIgnoresShardAndLayoutOfTheFile) {
  const TableData data = CountingTable(20'000, 3);
  const std::string id = Load(data)->model->content_id;
  EXPECT_EQ(Load(data, Sharded(2, 3))->model->content_id, id);
  const Tensor& whole = data.parts[0];
  const TableData parts = {.parts = {Must(whole.Slice(0, 0, 20'000, 2)),
                                     Must(whole.Slice(0, 1, 20'000, 2))}};
  EXPECT_EQ(Load(parts)->model->content_id, id);
}

TEST(LoadSnapshot, FingerprintCoversEveryRowAndKey) {
  const auto zeros_but = [](size_t row, DType dtype = DType::kFloat32) {
    std::vector<float> values(3 * 8192);
    values[row] = 1;
    return TableData{.parts = {MakeTensor(dtype, {3 * 8192, 1}, values)}};
  };
  const std::vector<TableData> tables = {zeros_but(0),
                                         zeros_but(0, DType::kInt32),
                                         zeros_but(8192),
                                         zeros_but(3 * 8192 - 1),
                                         Keyed(IntegerKeys({1, 2})),
                                         Keyed(IntegerKeys({2, 1})),
                                         Keyed(StringKeys({"a", "bc"})),
                                         Keyed(StringKeys({"ab", "c"})),
                                         Keyed(StringKeys({"ab", "d"}))};
  std::set<std::string> ids;
  for (const TableData& data : tables) {
    ids.insert(Load(data, Sharded(1, 3))->model->content_id);
  }
  EXPECT_EQ(ids.size(), tables.size());
}

}  // namespace
}  // namespace rowcall
