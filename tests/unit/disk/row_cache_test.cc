#include "core/storage/disk/row_cache.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <random>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "tests/unit/status_matchers.h"

namespace rowcall {
namespace {

constexpr int64_t kCacheBytes = 1 << 20;

// A table in which each word of a row tells the table and the slot.
class Stamped {
 public:
  Stamped(RowCache& cache, size_t words, uint64_t stamp)
      : cache_(cache),
        words_(words),
        stamp_(stamp << 32),
        table_(cache.Open(words * sizeof stamp)) {}
  ~Stamped() { cache_.Close(table_); }

  std::vector<uint64_t> Row(uint64_t slot) const {
    return std::vector(words_, stamp_ + slot);
  }

  bool IsRow(uint64_t slot, RowAddress found) const {
    return std::memcmp(found, Row(slot).data(), words_ * sizeof slot) == 0;
  }

  RowAddress Find(const RowCache::Reading& reading, uint64_t slot) const {
    RowAddress found = nullptr;
    reading.Find(table_, {&slot, 1}, &found);
    EXPECT_TRUE(found == nullptr || IsRow(slot, found)) << slot;
    return found;
  }

  // Reads the slots as lookups do, and returns how many were cached.
  uint64_t Read(uint64_t first, uint64_t count) {
    uint64_t hits = 0;
    for (uint64_t slot = first; slot < first + count; ++slot) {
      if (Find(RowCache::Reading(cache_), slot) != nullptr) {
        ++hits;
        continue;
      }
      const std::vector<uint64_t> row = Row(slot);
      const SlotRow missed{slot, reinterpret_cast<RowAddress>(row.data())};
      cache_.Insert(table_, {&missed, 1});
    }
    return hits;
  }

  void WarmFrom(const Stamped& old, uint64_t slots) {
    for (uint64_t slot = 0; slot < slots; ++slot) {
      const std::vector<uint64_t> row = Row(slot);
      const SlotRow loaded{slot, reinterpret_cast<RowAddress>(row.data())};
      cache_.Warm(table_, {&loaded, 1}, old.table_, {&slot, 1});
    }
  }

 private:
  RowCache& cache_;
  size_t words_;
  uint64_t stamp_;
  RowCache::Table table_;
};

class RowCacheTest : public ::testing::Test {
 protected:
  std::unique_ptr<RowCache> cache_ = Must(RowCache::Create(kCacheBytes));
  Stamped items_{*cache_, 32, 1};  // The cache holds over 3,000 of these.
};

TEST_F(RowCacheTest, KeepsEveryRowWhileThereIsRoom) {
  EXPECT_EQ(items_.Read(0, 2500), 0);
  EXPECT_EQ(items_.Read(0, 2500), 2500);
  const RowCache::Counts counts = cache_->counts();
  EXPECT_EQ(counts.hits, 2500);
  EXPECT_EQ(counts.misses, 2500);
  EXPECT_EQ(counts.row_bytes, 2500 * 256);
}

TEST_F(RowCacheTest, AScanFlushesNothingThatIsInUse) {
  items_.Read(0, 2000);
  items_.Read(0, 2000);
  items_.Read(10'000, 50'000);
  EXPECT_EQ(items_.Read(0, 2000), 2000);
  EXPECT_LT(cache_->counts().row_bytes, kCacheBytes);
}

TEST_F(RowCacheTest, RowsOfAnotherSizeTakeOverOnceTheyAreTheOnesRead) {
  for (int i = 0; i < 3; ++i) items_.Read(0, 3000);
  Stamped users(*cache_, 9, 2);
  for (int i = 0; i < 30; ++i) users.Read(0, 6000);
  EXPECT_GT(users.Read(0, 6000), 5900);
}

TEST_F(RowCacheTest, ATableNeverFindsTheRowsOfOneThatWasClosed) {
  for (uint64_t stamp = 2; stamp < 40; ++stamp) {
    Stamped table(*cache_, 16 + stamp, stamp);
    EXPECT_EQ(table.Read(0, 300), 0);
    for (int i = 0; i < 3; ++i) table.Read(0, 300);
  }
  EXPECT_EQ(cache_->counts().row_bytes, 0);
}

TEST_F(RowCacheTest, ARowThatWasFoundStaysUntilTheReadingEnds) {
  items_.Read(0, 1);
  {
    const RowCache::Reading reading(*cache_);
    const RowAddress found = items_.Find(reading, 0);
    ASSERT_NE(found, nullptr);
    for (int i = 0; i < 3; ++i) items_.Read(1, 10'000);
    EXPECT_TRUE(items_.IsRow(0, found));
  }
  for (int i = 0; i < 10; ++i) items_.Read(20'000, 1000);
  EXPECT_GT(items_.Read(20'000, 1000), 950);
}

TEST_F(RowCacheTest, ANewVersionGetsTheHotterHalfAndKeepsItUnread) {
  for (int i = 0; i < 2; ++i) items_.Read(0, 3000);
  for (int i = 0; i < 20; ++i) items_.Read(1000, 1000);
  Stamped next(*cache_, 32, 2);
  next.WarmFrom(items_, 5000);
  EXPECT_EQ(items_.Read(1000, 1000), 1000);
  for (int i = 0; i < 40; ++i) items_.Read(10'000, 2000);
  EXPECT_EQ(next.Read(1000, 1000), 1000);
  EXPECT_LT(next.Read(0, 1000) + next.Read(2000, 1000), 1000);
}

TEST_F(RowCacheTest, AVersionThatWasPassedOverLeavesRoomToWarmTheNext) {
  for (int i = 0; i < 3; ++i) items_.Read(0, 1400);
  Stamped refused(*cache_, 32, 2);
  refused.WarmFrom(items_, 1400);
  for (int i = 0; i < 3; ++i) items_.Read(0, 1400);
  Stamped next(*cache_, 32, 3);
  next.WarmFrom(items_, 1400);
  EXPECT_GT(next.Read(0, 1400), 700);
}

TEST_F(RowCacheTest, ReadersRaceEvictionAndSeeOnlyWholeRows) {
  Stamped users(*cache_, 5, 2);
  std::atomic<uint64_t> hits = 0;
  {
    std::vector<std::jthread> threads;
    for (Stamped* table : {&items_, &users, &items_}) {
      threads.emplace_back([&, table, seed = threads.size()] {
        std::mt19937 random(seed);
        for (int i = 0; i < 5000; ++i) {
          hits += table->Read(random() % (1 + random() % 20'000), 8);
        }
      });
    }
  }
  EXPECT_GT(hits, 10'000);
}

TEST(RowCache, OfNoSizeHoldsNothing) {
  const auto cache = Must(RowCache::Create(0));
  Stamped items(*cache, 32, 1);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(items.Read(0, 5), 0);
}

}  // namespace
}  // namespace rowcall
