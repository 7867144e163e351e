// Engine::Follow(), and the ModelFollower that it polls.

#include <atomic>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <thread>

#include "absl/time/clock.h"
#include "core/engine/model_follower.h"
#include "core/repository/history.h"
#include "core/repository/prune.h"
#include "rowcall/engine.h"
#include "tests/unit/repository/support.h"

namespace rowcall {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;

class FollowTest : public RepositoryTest {
 protected:
  static std::vector<uint64_t> Held(const ModelFollower& follower) {
    std::vector<uint64_t> versions;
    for (const auto& snapshot : follower.held().snapshots) {
      versions.push_back(snapshot->model->version);
    }
    return versions;
  }

  static Rows Serving(const ModelFollower& follower) {
    return ReadBack({.snapshot = follower.held().snapshots.back()}, "t");
  }

  template <typename Condition>
  static void Await(Condition done) {
    const absl::Time deadline = absl::Now() + absl::Seconds(90);
    while (!done()) {
      ASSERT_LT(absl::Now(), deadline);
      absl::SleepFor(absl::Milliseconds(5));
    }
  }

  static absl::StatusOr<Reply> ReadFirst(Engine& engine, size_t count = 1) {
    std::vector<int64_t> ids(count);
    std::iota(ids.begin(), ids.end(), 0);
    return engine.Lookup({.queries = {{.table = "t", .ids = ids}}});
  }
};

TEST_F(FollowTest, KeepsAReplacedVersionForItsGracePeriod) {
  ModelFollower patient(path_, absl::Hours(1));
  ModelFollower hasty(path_, absl::ZeroDuration());
  for (const float stamp : {10, 20}) {
    PublishRows(Sequence(3, stamp));
    ASSERT_THAT(patient.Poll({}), IsOk());
    ASSERT_THAT(hasty.Poll({}), IsOk());
  }
  ASSERT_THAT(patient.Poll({}), IsOk());
  ASSERT_THAT(hasty.Poll({}), IsOk());
  EXPECT_THAT(Held(patient), ElementsAre(1, 2));
  EXPECT_THAT(Held(hasty), ElementsAre(2));
  EXPECT_EQ(Serving(hasty), Sequence(3, 20));
}

TEST_F(FollowTest, RefusesADamagedVersionUntilItIsMended) {
  ModelFollower follower(path_, absl::ZeroDuration());
  PublishRows(Sequence(3));
  PublishRows(Sequence(3, 10));
  const size_t last = ReadFile("2/t.0.safetensors").size() - 1;
  FlipByte("2/t.0.safetensors", last);
  EXPECT_THAT(follower.Poll({}), Fails(Code::kDataLoss, "checksum"));
  EXPECT_EQ(Serving(follower), Sequence(3));
  EXPECT_THAT(follower.held().refused,
              ElementsAre(Pair(2, HasSubstr("checksum"))));

  FlipByte("2/t.0.safetensors", last);
  Await([&] { return follower.Poll({}).ok(); });
  EXPECT_EQ(Serving(follower), Sequence(3, 10));
  EXPECT_THAT(follower.held().refused, IsEmpty());
}

TEST_F(FollowTest, FailsLookupsOnceAMappedFileIsWrittenTo) {
  PublishRows(Sequence(3));
  const auto engine = Must(Engine::Follow(path_.repository, {}));
  std::ofstream(PathOf("1/t.0.safetensors"), std::ios::app) << ' ';
  Await([&] { return !ReadFirst(*engine).ok(); });
  EXPECT_THAT(ReadFirst(*engine), Fails(Code::kDataLoss, "was written to"));

  PublishRows(Sequence(3, 10));
  Await([&] { return ReadFirst(*engine).ok(); });
  EXPECT_EQ(Must(ReadFirst(*engine)).version, 2);
}

TEST_F(FollowTest, ReadsOnWhenItsFilesAreGone) {
  PublishRows(Sequence(3, 7));
  const auto engine = Must(Engine::Follow(path_.repository, {}));
  std::filesystem::remove_all(path_.repository);
  Await([&] { return !Must(engine->Describe()).servers[0].problem.empty(); });
  EXPECT_EQ(Must(ReadFirst(*engine)).results[0].values.values<float>()[0], 7);

  // A new repository counts from 1 again.
  PublishRows(Sequence(3, 9));
  Await([&] {
    return Must(ReadFirst(*engine)).results[0].values.values<float>()[0] == 9;
  });
}

TEST_F(FollowTest, StartsAgainWithAFolderThatWasMadeAnew) {
  ModelFollower follower(path_, absl::Hours(1));
  float stamp = 0;
  for (const int versions : {2, 2, 1}) {
    std::filesystem::remove_all(PathOf(""));
    absl::SleepFor(absl::Milliseconds(20));  // A file's time is coarse.
    const Rows rows = Sequence(3, stamp += 10);
    for (int i = 0; i < versions; ++i) PublishRows(rows);
    ASSERT_THAT(follower.Poll({}), IsOk());
    EXPECT_THAT(Held(follower), ElementsAre(versions));
    EXPECT_EQ(Serving(follower), rows);
  }
}

TEST_F(FollowTest, FindsNewModelsAndForgetsDroppedOnes) {
  EXPECT_THAT(Engine::Follow(path_.repository, {}),
              Fails(Code::kNotFound, "is not a repository"));
  PublishRows(Sequence(3));
  EXPECT_THAT(Engine::Follow(path_.repository, {.model = "other"}),
              Fails(Code::kNotFound, "no versions of model \"other\""));
  const auto all = Must(Engine::Follow(path_.repository, {}));
  const auto one = Must(Engine::Follow(path_.repository, {.model = "default"}));

  const ModelPath first = std::exchange(path_, {path_.repository, "other"});
  PublishRows(Sequence(3));
  Await([&] { return Must(all->Describe()).models.size() == 2; });
  Must(Drop(first));
  Await([&] { return Must(all->Describe()).models.size() == 1; });
  Await([&] { return Must(one->Describe()).models.empty(); });
  EXPECT_FALSE(ReadFirst(*one).ok());
}

TEST_F(FollowTest, EachLookupReadsOneVersionWhileVersionsComeAndGo) {
  constexpr int64_t kRows = 64;
  const auto stamped = [](uint64_t version) {
    Rows rows = Sequence(kRows);
    for (auto& [id, value] : rows) value = static_cast<float>(version);
    return rows;
  };
  PublishRows(stamped(1));
  const auto engine = Must(
      Engine::Follow(path_.repository, {.grace_period = absl::ZeroDuration()}));

  std::atomic<uint64_t> seen = 0;
  const std::jthread reader([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const Reply reply = Must(ReadFirst(*engine, kRows));
      ASSERT_GE(reply.version, seen.exchange(reply.version));
      for (const float value : reply.results[0].values.values<float>()) {
        ASSERT_EQ(value, reply.version);
      }
    }
  });
  for (uint64_t version = 2; version < 12 && !HasFailure(); ++version) {
    version % 3 == 0 ? PublishRows(stamped(version))
                     : PublishChanges(stamped(version));
    Must(Prune(path_, 1));
    Await([&] { return seen == version; });
  }
  Await([&] {
    Must(Prune(path_, 1));
    return Versions().front() == 9;
  });
}

}  // namespace
}  // namespace rowcall
