#include "core/repository/loader.h"

#include <filesystem>

#include "core/repository/history.h"
#include "tests/unit/repository/support.h"

namespace rowcall {
namespace {

using testing::IsEmpty;
using testing::Not;

using LoaderTest = RepositoryTest;

Placement ShardOf(int shard, int shards, Strategy strategy = Strategy::kMod) {
  return {{shards, strategy, /*mirror_below=*/0}, shard};
}

const TableShard* OnlyTable(const LoadedVersion& version) {
  return version.snapshot->tables.at(0).get();
}

TEST_F(LoaderTest, SharesATableThatHasNotChanged) {
  PublishRows(Sequence(5));
  PublishChanges({{1, 9}});
  const std::vector held = {Must(Load(2))};
  for (const uint64_t version :
       {Must(Compact(path_)).version, Must(Rollback(path_, 2))}) {
    const auto plan = Must(LoadPlan::Create(path_, version, {}, held));
    EXPECT_EQ(plan->extra().memory, 0);
    EXPECT_EQ(OnlyTable(Must(plan->Load())), OnlyTable(held[0]));
  }
}

TEST_F(LoaderTest, CatchesUpAcrossCompactionsWithoutReadingABase) {
  PublishRows(Sequence(3));
  const std::vector held = {Must(Load(1))};
  PublishChanges({{0, 7}, {1, 7}});
  Must(Compact(path_));
  PublishChanges({{1, 8}, {2, 8}});
  Must(Compact(path_));
  PublishChanges({{2, 9}});
  for (const std::string base : {"1", "3", "5"}) {
    ASSERT_TRUE(std::filesystem::remove(PathOf(base + "/t.0.safetensors")));
  }
  EXPECT_EQ(ReadBack(Must(Load(6, {}, held)), "t"),
            (Rows{{0, 7}, {1, 8}, {2, 9}}));
}

TEST_F(LoaderTest, ReadsACompactedBaseIfTheDeltasAreGone) {
  PublishRows(Sequence(2));
  const std::vector held = {Must(Load(1))};
  PublishChanges({{0, 7}});
  Must(Compact(path_));
  std::filesystem::remove(PathOf("2/t.0.safetensors"));
  EXPECT_EQ(ReadBack(Must(Load(3, {}, held)), "t"), (Rows{{0, 7}, {1, 1}}));
}

TEST_F(LoaderTest, NeedsOnlyItsOwnPart) {
  for (const KeyType type :
       {KeyType::kDense, KeyType::kInteger, KeyType::kString}) {
    const uint64_t version =
        Must(Publish(path_, {{{"t", MakeTable(Sequence(90), type)}}}, {3}))
            .version;
    const Rows own = ReadBack(Must(Load(version, ShardOf(1, 3))), "t");
    EXPECT_THAT(own, Not(IsEmpty()));
    for (const char* part : {"/t.0.safetensors", "/t.2.safetensors"}) {
      std::filesystem::remove(PathOf(std::to_string(version) + part));
    }
    EXPECT_EQ(ReadBack(Must(Load(version, ShardOf(1, 3))), "t"), own);
    EXPECT_THAT(Load(version, ShardOf(0, 3)),
                Fails(Code::kNotFound, "t.0.safetensors"));
  }
}

TEST_F(LoaderTest, VerifiesOnlyTheBlocksThatItReads) {
  Must(Publish(path_, {{{"t", MakeTable(Sequence(1000), {}, 1000)}}}));
  FlipByte("1/t.0.safetensors", 3'900'000);
  EXPECT_EQ(ReadBack(Must(Load(1, ShardOf(0, 2, Strategy::kDiv))), "t", 1000),
            Sequence(500));
  EXPECT_THAT(Load(1, ShardOf(1, 2, Strategy::kDiv)),
              Fails(Code::kDataLoss, "checksum in bytes 3670016 to 3932159"));
}

TEST_F(LoaderTest, ReadsRowsAndKeysThatCrossBlocks) {
  for (const auto& [rows, width] :
       {std::pair{70'000, 3}, std::pair{150, 70'001}}) {
    const Publication publication = {
        {{"t", MakeTable(Sequence(rows), KeyType::kString, width)}}};
    const uint64_t version = Must(Publish(path_, publication)).version;
    EXPECT_TRUE(ReadBack(Must(Load(version)), "t", rows) == Sequence(rows));
  }
}

TEST_F(LoaderTest, EstimatesATableByItsShardAndADeltaByItsRows) {
  constexpr int64_t kBytes = 8000 * 512 * sizeof(float);
  Must(Publish(path_, {{{"t", MakeTable(Sequence(8000), {}, 512)}}}));
  const auto plan = Must(LoadPlan::Create(path_, 1, ShardOf(0, 2)));
  EXPECT_GE(plan->extra().memory, kBytes / 2);
  EXPECT_LT(plan->extra().memory, kBytes * 6 / 10);
  const std::vector held = {Must(plan->Load())};
  Must(PublishDelta(path_,
                    {{{"t", MakeTable(Sequence(9), KeyType::kInteger, 512)}}}));
  EXPECT_LT(
      Must(LoadPlan::Create(path_, 2, ShardOf(0, 2), held))->extra().memory,
      kBytes / 20);
}

TEST_F(LoaderTest, StopsWhenAsked) {
  PublishRows(Sequence(5));
  std::stop_source source;
  source.request_stop();
  EXPECT_THAT(Must(LoadPlan::Create(path_, 1, {}))->Load(1, source.get_token()),
              Fails(Code::kCancelled, "cancelled"));
}

}  // namespace
}  // namespace rowcall
