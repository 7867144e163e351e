#include "core/storage/key_index.h"

#include <limits>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "core/partition/partition.h"
#include "core/storage/dense_slots.h"
#include "gtest/gtest.h"
#include "tests/unit/status_matchers.h"

namespace rowcall {
namespace {

template <typename Key>
void CompareWithMap(const std::vector<Key>& keys) {
  std::mt19937 random(1);
  auto index = Must(KeyIndex<Key>::Create(0, 0));
  std::map<Key, uint32_t> model;
  const auto expected = [&](Key key) {
    return model.contains(key) ? model.at(key) : kNoValue;
  };
  for (uint32_t step = 0; step < 60'000; ++step) {
    const Key key = keys[random() % keys.size()];
    if (random() % 3 == 0) {
      ASSERT_EQ(index->Erase(key), expected(key));
      model.erase(key);
    } else {
      if (!index->HasRoomFor(key)) index = Must(index->Regrow(key));
      ASSERT_EQ(index->Put(key, step), expected(key));
      model[key] = step;
    }
    if (step % 64 != 0) continue;
    const auto batch = std::span(keys).subspan(
        random() % (keys.size() - kFindBatch + 1), kFindBatch);
    std::vector<uint32_t> values(kFindBatch);
    index->Find(batch, values.data());
    for (size_t i = 0; i < batch.size(); ++i) {
      ASSERT_EQ(values[i], expected(batch[i]));
    }
  }
}

TEST(KeyIndex, IntegerKeysBehaveAsInAMap) {
  for (const int count : {128, 3000}) {
    std::vector<int64_t> keys = {0, -1, std::numeric_limits<int64_t>::min()};
    while (std::ssize(keys) < count) keys.push_back(std::ssize(keys) << 32);
    CompareWithMap(keys);
  }
}

TEST(KeyIndex, StringKeysBehaveAsInAMap) {
  for (const size_t count : {128, 3000}) {
    std::vector<std::string> keys = {"", std::string(1, '\0'), "\xff"};
    for (const size_t size : {127, 128, 16383, 16384}) {
      keys.emplace_back(size, 'x');
    }
    while (keys.size() < count) keys.push_back(std::to_string(keys.size()));
    CompareWithMap(std::vector<std::string_view>(keys.begin(), keys.end()));
  }
}

TEST(KeyIndex, TellsApartStringsThatShareTagAndBucket) {
  std::map<uint64_t, std::string> by_tag;
  std::string key;
  std::string twin;
  for (int i = 0; twin.empty(); ++i) {
    key = std::to_string(i);
    twin = std::exchange(by_tag[HashKey(key) >> 32 & 0xffffff], key);
  }
  const auto index = Must(KeyIndex<std::string_view>::Create(1, 100));
  const std::vector<std::string_view> both = {key, twin};
  std::vector<uint32_t> values(2);
  index->Put(key, 1);
  index->Find(both, values.data());
  EXPECT_EQ(values, std::vector<uint32_t>({1, kNoValue}));
  index->Put(twin, 2);
  index->Find(both, values.data());
  EXPECT_EQ(values, std::vector<uint32_t>({1, 2}));
}

TEST(KeyIndex, StaysWithinTwentyBytesAKeyAndRegrowsRarely) {
  auto index = Must(KeyIndex<std::string_view>::Create(10'000, 0));
  int64_t text_bytes = 0;
  int64_t keys_moved = 0;
  constexpr int64_t kKeys = 200'000;
  for (int64_t count = 0; count < kKeys; ++count) {
    const std::string key = std::to_string(count);
    if (!index->HasRoomFor(key)) {
      index = Must(index->Regrow(key));
      keys_moved += count;
    }
    index->Put(key, 0);
    text_bytes += std::ssize(key);
    if (count >= 10'000) {
      ASSERT_LE(index->bytes() - text_bytes, 20 * count);
    }
  }
  EXPECT_LT(keys_moved, 6 * kKeys);
}

TEST(DenseSlots, AgreesWithPartitionForAnyId) {
  constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
  for (const Strategy strategy : {Strategy::kMod, Strategy::kDiv}) {
    for (const int shards : {1, 2, 3, 6, 7, 4096}) {
      for (const int64_t base : {int64_t{0}, int64_t{13}, int64_t{1} << 40}) {
        const int64_t rows = base + 9;
        const Partition partition(strategy, shards, base);
        std::vector<int64_t> ids = {kMax, -kMax, -kMax - 1, base / 2};
        for (int64_t i = -20; i < 20; ++i) ids.insert(ids.end(), {i, base + i});
        for (const int shard : {0, shards / 2, shards - 1}) {
          const DenseSlots slots({{shards, strategy}, shard}, base, rows);
          EXPECT_EQ(slots.size(), partition.RowsOf(shard, rows));
          for (const int64_t id : ids) {
            const bool held =
                id >= 0 && id < rows && partition.Locate(id).shard == shard;
            EXPECT_EQ(slots.Find(id),
                      held ? partition.Locate(id).index : DenseSlots::kAbsent)
                << id << " of " << base << " on " << shard << "/" << shards;
          }
        }
      }
    }
  }
}

}  // namespace
}  // namespace rowcall
