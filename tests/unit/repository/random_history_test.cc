// Compares random histories with a map of what each version should hold.

#include <random>

#include "core/engine/model_follower.h"
#include "core/repository/history.h"
#include "core/repository/prune.h"
#include "core/repository/verify.h"
#include "tests/unit/repository/support.h"

namespace rowcall {
namespace {

constexpr int64_t kKeys = 48;

struct Table {
  KeyType type;
  Rows rows;
};
using Tables = std::map<std::string, Table>;

class RandomHistoryTest : public RepositoryTest,
                          public testing::WithParamInterface<int> {
 protected:
  int64_t Below(int64_t limit) {
    return static_cast<int64_t>(random_() % limit);
  }
  Strategy AnyStrategy() { return static_cast<Strategy>(Below(2)); }

  template <typename Map>
  auto& AnyOf(Map& map) {
    return *std::next(map.begin(), Below(std::ssize(map)));
  }

  Rows SomeRows(int64_t limit) {
    Rows rows;
    for (int64_t i = Below(limit + 1); i > 0; --i)
      rows[Below(limit)] = ++stamp_;
    return rows;
  }

  void Record(uint64_t version) {
    ASSERT_EQ(version, ++highest_);
    versions_[version] = newest_;
  }

  void PublishFull() {
    const std::string name(1, static_cast<char>('a' + Below(3)));
    const auto type = static_cast<KeyType>(Below(3));
    stamp_ += kKeys;
    const Rows rows = type == KeyType::kDense
                          ? Sequence(Below(20), stamp_ - kKeys)
                          : SomeRows(kKeys);
    FullOptions options = {static_cast<int>(1 + Below(4)), AnyStrategy()};
    if (!newest_.empty() && Below(6) == 0) {
      options.drop_tables = {AnyOf(newest_).first};
      options.drop_tables.erase(name);
    }
    for (const std::string& dropped : options.drop_tables) {
      newest_.erase(dropped);
    }
    newest_[name] = {type, rows};
    Record(Must(Publish(path_, {{{name, MakeTable(rows, type)}}}, options))
               .version);
  }

  void PublishChanges() {
    auto& [name, table] = AnyOf(newest_);
    const int64_t size = std::ssize(table.rows);
    const bool dense = table.type == KeyType::kDense;
    Rows changed = SomeRows(dense ? size : kKeys);
    std::map<std::string, Keys> deleted;
    if (dense) {
      for (int64_t id = std::min(size + Below(4), kKeys); id > size;) {
        changed[--id] = ++stamp_;
      }
    } else {
      std::vector<int64_t> keys;
      for (int64_t i = Below(12); i > 0; --i) {
        keys.push_back(Below(kKeys));
        changed.erase(keys.back());
        table.rows.erase(keys.back());
      }
      if (!keys.empty()) deleted[name] = MakeKeys(table.type, keys);
    }
    for (const auto& [key, value] : changed) table.rows[key] = value;
    const TableData data =
        MakeTable(changed, dense ? KeyType::kInteger : table.type);
    Record(Must(PublishDelta(path_, {{{name, data}}}, deleted)).version);
  }

  // Others publish, and prune, in the middle of it.
  void CompactAmongOthers() {
    int interruptions = static_cast<int>(Below(4));
    const auto compacted = Compact(path_, [&](auto, auto, auto) {
      for (; interruptions > 0; --interruptions) {
        Below(5) == 0 ? PublishFull() : PublishChanges();
        if (Below(3) == 0) PruneSome();
      }
      return absl::OkStatus();
    });
    if (absl::IsAborted(compacted.status())) return;
    if (Must(compacted).version != 0) Record(compacted->version);
  }

  void PruneSome() {
    const Pruned pruned = Must(Prune(path_, static_cast<int>(1 + Below(3))));
    for (const uint64_t version : pruned.removed) {
      ASSERT_EQ(versions_.erase(version), 1);
      for (const auto& held : held_) {
        for (const LoadedVersion& loaded : held) {
          ASSERT_NE(loaded.snapshot->model->version, version);
        }
      }
    }
  }

  void Step() {
    const int64_t choice = Below(20);
    if (choice < 2 && !versions_.empty()) {
      const auto [version, tables] = AnyOf(versions_);
      newest_ = tables;
      Record(Must(Rollback(path_, version)));
    } else if (choice < 5 || newest_.empty()) {
      PublishFull();
    } else if (choice < 14) {
      PublishChanges();
    } else if (choice < 17) {
      CompactAmongOthers();
    } else if (choice < 19) {
      PruneSome();
    } else {
      ASSERT_EQ(Must(Drop(path_)), ++highest_);
      newest_.clear();
    }
  }

  // Together, and without overlap unless mirrored, the shards hold the version.
  void Check(const std::vector<const LoadedVersion*>& shards, bool mirrored) {
    const ModelInfo& model = *shards[0]->snapshot->model;
    const Tables& expected = versions_.at(model.version);
    ASSERT_EQ(model.tables.size(), expected.size());
    for (const TableInfo& table : model.tables) {
      SCOPED_TRACE(testing::Message() << table.name << " of " << model.version);
      const Rows& wanted = expected.at(table.name).rows;
      EXPECT_EQ(table.rows, std::ssize(wanted));
      Rows all;
      size_t copies = 0;
      for (const LoadedVersion* shard : shards) {
        Rows rows = ReadBack(*shard, table.name, kKeys);
        copies += rows.size();
        all.merge(rows);
      }
      EXPECT_EQ(all, wanted);
      EXPECT_EQ(copies, wanted.size() * (mirrored ? shards.size() : 1));
    }
  }

  // Moves a cluster on to the newest version, from what it holds.
  void Follow(const Layout& layout) {
    std::vector<const LoadedVersion*> older;
    std::vector<const LoadedVersion*> newer;
    for (int shard = 0; shard < layout.shards; ++shard) {
      std::vector<LoadedVersion>& held = held_[shard];
      held.push_back(Must(Load(highest_, {layout, shard}, held)));
      if (held.size() > 2) held.erase(held.begin());
      older.push_back(&held.front());
      newer.push_back(&held.back());
    }
    Check(older, layout.mirror_below > 0);
    Check(newer, layout.mirror_below > 0);
  }

  std::mt19937 random_{static_cast<uint32_t>(GetParam())};
  float stamp_ = 0;
  uint64_t highest_ = 0;
  Tables newest_;
  std::map<uint64_t, Tables> versions_;           // Those not pruned.
  std::vector<std::vector<LoadedVersion>> held_;  // By shard.
};

TEST_P(RandomHistoryTest, EveryVersionHoldsWhatWasPublished) {
  const Layout layout = {static_cast<int>(1 + Below(4)), AnyStrategy(),
                         Below(4) == 0 ? 1 << 20 : 0};
  held_.resize(layout.shards);
  for (int step = 0; step < 60 && !HasFailure(); ++step) {
    Step();
    if (!newest_.empty() && Below(3) == 0) Follow(layout);
  }
  Verifier verifier(Must(ModelFolder::At(path_)));
  for (const auto& [version, tables] : versions_) {
    EXPECT_THAT(verifier.Verify(version), IsOk());
    const LoadedVersion fresh = Must(Load(version));
    Check({&fresh}, false);
  }
}

TEST_P(RandomHistoryTest, AMappedReplicaHoldsWhatWasPublished) {
  ModelFollower follower(path_, absl::ZeroDuration());
  for (int step = 0; step < 60 && !HasFailure(); ++step) {
    Step();
    if (Below(2) == 0) continue;
    ASSERT_THAT(follower.Poll({}), IsOk());
    const auto snapshots = follower.held().snapshots;
    ASSERT_EQ(snapshots.empty(), newest_.empty());
    if (snapshots.empty()) continue;
    ASSERT_EQ(snapshots.back()->model->version, highest_);
    for (const auto& snapshot : snapshots) {
      const LoadedVersion held = {.snapshot = snapshot};
      Check({&held}, false);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomHistoryTest, testing::Range(0, 20));

}  // namespace
}  // namespace rowcall
