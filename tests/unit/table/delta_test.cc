// Compares versions of a table with a plain map.

#include <atomic>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "core/table/shard_builder.h"
#include "fmt/format.h"
#include "gtest/gtest.h"
#include "tests/unit/status_matchers.h"

namespace rowcall {
namespace {

using absl::StatusCode;
using Shard = std::shared_ptr<const TableShard>;
using Rows = std::map<int64_t, int64_t>;  // A row is one number.

constexpr int64_t kIds = 600;  // All that keyed tables draw from.

std::string KeyOf(int64_t id) {
  return std::string(id % 40, 'k') + std::to_string(id);
}

struct Version {
  TableInfo table;
  Rows rows;  // Over all shards.
  Shard shard;
};

class DeltaTest : public ::testing::TestWithParam<KeyType> {
 protected:
  bool dense() const { return GetParam() == KeyType::kDense; }
  bool strings() const { return GetParam() == KeyType::kString; }

  void Add(ShardBuilder& builder, int64_t id, int64_t row) const {
    const auto bytes = std::as_bytes(std::span(&row, 1));
    const std::string text = KeyOf(id);
    const std::string_view key = text;
    EXPECT_THAT(strings() ? builder.Add(std::span(&key, 1), bytes)
                          : builder.Add(std::span(&id, 1), bytes),
                IsOk());
  }

  void Delete(ShardBuilder& builder, int64_t id) const {
    const std::string text = KeyOf(id);
    const std::string_view key = text;
    EXPECT_THAT(strings() ? builder.Delete(std::span(&key, 1))
                          : builder.Delete(std::span(&id, 1)),
                IsOk());
  }

  Version Load(int64_t rows) {
    Version version{.table = {.name = "t",
                              .dtype = DType::kInt64,
                              .key_type = GetParam(),
                              .rows = rows,
                              .base_rows = rows}};
    const auto builder =
        Must(ShardBuilder::ForTable(version.table, placement_, 0));
    for (int64_t id = 0; id < rows; ++id) {
      Add(*builder, id, version.rows[id] = ++stamp_);
    }
    version.shard = Must(builder->Finish());
    return version;
  }

  // A null row deletes.
  using Changes = std::vector<std::pair<int64_t, int64_t>>;

  Version Apply(Version version, const Changes& changes) const {
    for (const auto& [id, row] : changes) {
      version.rows[id] = row;
      if (row == 0) version.rows.erase(id);
    }
    version.table.rows = std::ssize(version.rows);
    const auto builder = Must(ShardBuilder::ForDelta(
        version.shard, version.table, {.rows = std::ssize(changes)}));
    for (const auto& [id, row] : changes) {
      row == 0 ? Delete(*builder, id) : Add(*builder, id, row);
    }
    version.shard = Must(builder->Finish());
    return version;
  }

  Version ApplyRandom(const Version& parent) {
    Changes changes;
    int64_t rows = parent.table.rows;
    for (size_t count = random_() % 40; count > 0; --count) {
      if (!dense()) {
        changes.emplace_back(random_() % kIds, random_() % 3 ? ++stamp_ : 0);
      } else if (rows == 0 || (rows < kIds && random_() % 8 == 0)) {
        changes.emplace_back(rows++, ++stamp_);
      } else {
        changes.emplace_back(random_() % rows, ++stamp_);
      }
    }
    return Apply(parent, changes);
  }

  bool Holds(int64_t id, const TableInfo& table) const {
    const auto& [layout, shard] = placement_;
    if (dense()) {
      const Partition partition(layout.strategy, layout.shards,
                                table.base_rows);
      return partition.Locate(id).shard == shard;
    }
    return ShardOfHash(strings() ? HashKey(KeyOf(id)) : HashKey(id),
                       layout.shards) == shard;
  }

  std::vector<RowAddress> ResolveAll(const TableShard& shard) const {
    std::vector<int64_t> ids;
    std::vector<std::string> text;
    for (int64_t id = 0; id <= kIds; ++id) {
      ids.push_back(id);
      if (strings()) text.push_back(KeyOf(id));
    }
    const std::vector<std::string_view> keys(text.begin(), text.end());
    std::vector<RowAddress> addresses(ids.size());
    strings() ? shard.Resolve(keys, addresses.data())
              : shard.Resolve(ids, addresses.data());
    return addresses;
  }

  // The same, as a scan finds them.
  template <typename Key>
  static std::vector<RowAddress> ListAll(const TableShard& shard) {
    constexpr uint64_t kStep = 333;
    std::vector<RowAddress> addresses(kIds + 1);
    for (uint64_t first = 0; first < shard.places(); first += kStep) {
      std::vector<Key> keys(std::min(kStep, shard.places() - first));
      std::vector<RowAddress> rows(keys.size());
      for (size_t i = shard.List(first, keys, rows.data()); i-- > 0;) {
        const std::string key = fmt::to_string(keys[i]);
        const int64_t id = std::stoi(key.substr(key.find_first_not_of('k')));
        EXPECT_EQ(std::exchange(addresses.at(id), rows[i]), nullptr) << key;
      }
    }
    return addresses;
  }

  void Check(const Version& version,
             const std::vector<RowAddress>& addresses) const {
    Rows found;
    for (int64_t id = 0; id <= kIds; ++id) {
      if (addresses[id]) std::memcpy(&found[id], addresses[id], sizeof id);
    }
    Rows expected = version.rows;
    std::erase_if(expected,
                  [&](auto& row) { return !Holds(row.first, version.table); });
    ASSERT_EQ(found, expected);
    ASSERT_EQ(version.shard->holding().rows, std::ssize(expected));
  }

  void Check(const Version& version) const {
    Check(version, ResolveAll(*version.shard));
    Check(version, strings() ? ListAll<std::string_view>(*version.shard)
                             : ListAll<int64_t>(*version.shard));
  }

  Placement placement_ = {.layout = {.mirror_below = 0}};
  std::mt19937 random_;
  int64_t stamp_ = 0;
};

TEST_P(DeltaTest, EveryLivingVersionKeepsItsRows) {
  for (int seed = 0; seed < 12 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    random_.seed(seed);
    placement_.layout.shards = 1 + seed % 3;
    placement_.layout.strategy = seed % 2 ? Strategy::kDiv : Strategy::kMod;
    placement_.shard = seed / 3 % placement_.layout.shards;
    // With the addresses that each gave at first, which must stay good.
    std::deque<std::pair<Version, std::vector<RowAddress>>> living;
    const auto keep = [&](const Version& version) {
      living.emplace_back(version, ResolveAll(*version.shard));
    };
    keep(Load(seed % 4 * 50));
    for (int step = 0; step < 120; ++step) {
      const size_t any = random_() % living.size();
      const size_t choice = random_() % 10;
      if (choice < 4 && living.size() < 6) {
        // Mostly a line, but with branches, as when a candidate is abandoned.
        keep(ApplyRandom((choice == 0 ? living[any] : living.back()).first));
      } else if (choice < 6) {
        Version& version = living[any].first;
        version.shard = Must(version.shard->Settle());
        living[any].second = ResolveAll(*version.shard);
      } else if (living.size() > 1) {
        living.erase(living.begin() + (choice == 6 ? any : 0));
      }
      const auto& [version, addresses] = living[random_() % living.size()];
      Check(version, addresses);
      Check(version);
    }
  }
}

TEST_P(DeltaTest, ReadersAreUndisturbedByDeltasAndAbsorbing) {
  std::mutex mutex;
  std::deque<Version> held = {Load(100)};
  std::atomic<int> reads = 0;
  const auto read = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      std::unique_lock lock(mutex);
      // The copy outlives the lock.
      // NOLINTNEXTLINE(performance-unnecessary-copy-initialization)
      const Version version = held[reads % held.size()];
      lock.unlock();
      Check(version);
      ++reads;
    }
  };
  const std::jthread first(read);
  const std::jthread second(read);
  for (int step = 0; (step < 500 || reads < 300) && !HasFailure(); ++step) {
    Version next = ApplyRandom(held.back());
    const Shard settled = Must(held.front().shard->Settle());
    const std::scoped_lock lock(mutex);
    held.front().shard = settled;
    held.push_back(std::move(next));
    if (held.size() > 3) held.pop_front();
  }
}

TEST_P(DeltaTest, SettlesOnlyOnceOlderVersionsAreGone) {
  Version old = Load(100);
  const int64_t bytes = old.shard->holding().bytes;
  const RowAddress home = ResolveAll(*old.shard)[7];
  Version changed = Apply(old, {{7, -7}});
  EXPECT_EQ(Must(changed.shard->Settle()), changed.shard);
  EXPECT_GT(changed.shard->holding().bytes, bytes);

  MemoryBlocks blocks;
  old.shard->CountMemory(blocks);
  changed.shard->CountMemory(blocks);
  int64_t together = 0;
  for (const auto& [block, size] : blocks) together += size;
  EXPECT_EQ(together, changed.shard->holding().bytes);

  old = {};
  changed.shard = Must(changed.shard->Settle());
  Check(changed);
  EXPECT_EQ(ResolveAll(*changed.shard)[7], home);
  EXPECT_EQ(changed.shard->holding().bytes, bytes);
}

TEST_P(DeltaTest, MemoryStaysBoundedUnderChurn) {
  std::deque<Version> held = {Load(500)};
  int64_t early = 0;
  int64_t late = 0;
  for (int64_t step = 0; step < 600; ++step) {
    Changes changes;
    for (int64_t id = step * 10; id < step * 10 + 10; ++id) {
      if (!dense()) changes.emplace_back(id, 0);
      changes.emplace_back(dense() ? id % 500 : id + 500, ++stamp_);
    }
    held.push_back(Apply(held.back(), changes));
    if (held.size() > 5) held.pop_front();
    int64_t& peak = step < 200 ? early : late;
    peak = std::max(peak, held.back().shard->holding().bytes);
  }
  EXPECT_LT(late, early * 5 / 4);
}

INSTANTIATE_TEST_SUITE_P(KeyTypes, DeltaTest,
                         ::testing::Values(KeyType::kDense, KeyType::kInteger,
                                           KeyType::kString));

TEST(ShardBuilder, RefusesWhatADenseTableCannotTake) {
  TableInfo table{
      .name = "t", .dtype = DType::kInt64, .rows = 2, .base_rows = 2};
  const auto add = [](ShardBuilder& builder, std::vector<int64_t> ids) {
    return builder.Add(ids, std::as_bytes(std::span(ids)));
  };
  auto builder = Must(ShardBuilder::ForTable(table, {}, 0));
  EXPECT_THAT(add(*builder, {2}), Fails(StatusCode::kOutOfRange,
                                        "table \"t\": id 2 is not in [0, 2)"));
  EXPECT_THAT(builder->Add(std::vector<int64_t>{0}, {}),
              Fails(StatusCode::kInvalidArgument, "0 bytes are not 1 rows"));
  EXPECT_THAT(builder->Add(std::vector<std::string_view>{"a"}, {}),
              Fails(StatusCode::kInvalidArgument, "cannot be mixed"));
  ASSERT_THAT(add(*builder, {1, 0}), IsOk());
  const Shard shard = Must(builder->Finish());

  table.rows = 4;
  builder = Must(ShardBuilder::ForDelta(shard, table, {.rows = 1}));
  EXPECT_THAT(builder->Delete(std::vector<int64_t>{0}),
              Fails(StatusCode::kInvalidArgument, "from a dense table"));
  ASSERT_THAT(add(*builder, {3}), IsOk());
  EXPECT_THAT(builder->Finish(), Fails(StatusCode::kInvalidArgument, "holes"));

  table.rows = 1;
  EXPECT_THAT(Must(ShardBuilder::ForDelta(shard, table, {}))->Finish(),
              Fails(StatusCode::kInvalidArgument, "should have 1"));

  table.row_shape = {2};
  EXPECT_THAT(ShardBuilder::ForDelta(shard, table, {}),
              Fails(StatusCode::kInvalidArgument, "cannot change the type"));
}

}  // namespace
}  // namespace rowcall
