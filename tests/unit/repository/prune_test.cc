#include "core/repository/prune.h"

#include <filesystem>

#include "core/repository/history.h"
#include "tests/unit/repository/support.h"

namespace rowcall {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

using PruneTest = RepositoryTest;

TEST_F(PruneTest, CountsFullVersionsAndKeepsTheDeltasAfterThem) {
  for (int i = 0; i < 3; ++i) {
    PublishRows(Sequence(2));
    PublishChanges({{0, 5}});
  }
  EXPECT_THAT(Must(Prune(path_, 3)).removed, IsEmpty());
  EXPECT_THAT(Must(Prune(path_, 2)).removed, ElementsAre(1, 2));
  EXPECT_THAT(Versions(), ElementsAre(3, 4, 5, 6));
}

TEST_F(PruneTest, LeavesOnlyTheFilesThatAreNeeded) {
  Must(Publish(path_, {{{"t", MakeTable({})}, {"u", MakeTable(Sequence(2))}}}));
  PublishChanges({{0, 5}});
  Must(Compact(path_));
  EXPECT_GT(Must(Prune(path_, 1)).bytes_freed, 0);
  EXPECT_THAT(ListFiles(), ElementsAre("1/u.0.safetensors", "1/u.layer.json",
                                       "3/manifest.json", "3/t.0.safetensors",
                                       "3/t.layer.json"));
  EXPECT_EQ(ReadBack(Must(Load(3)), "u"), Sequence(2));
}

TEST_F(PruneTest, KeepsWhatIsHeldBeingLoadedOrSaidToBeInUse) {
  for (int i = 0; i < 5; ++i) PublishRows(Sequence(2));
  {
    const LoadedVersion held = Must(Load(1));
    const auto plan = Must(LoadPlan::Create(path_, 2, {}));
    const Pruned pruned = Must(Prune(path_, 1, {3}));
    EXPECT_THAT(pruned.in_use, ElementsAre(1, 2, 3));
    EXPECT_THAT(pruned.removed, ElementsAre(4));
    EXPECT_THAT(plan->Load(), IsOk());
  }
  EXPECT_THAT(Must(Prune(path_, 1)).removed, ElementsAre(1, 2, 3));
}

TEST_F(PruneTest, DoesNotCountADamagedVersionAsKept) {
  for (int i = 0; i < 4; ++i) PublishRows(Sequence(2));
  FlipByte("4/manifest.json", 40);
  FlipByte("3/t.0.safetensors", 40);
  EXPECT_THAT(Must(Prune(path_, 1)).removed, ElementsAre(1));
}

TEST_F(PruneTest, KeepsOnlyTheNumberOfADroppedModel) {
  PublishRows(Sequence(2));
  Must(Drop(path_));
  Must(Prune(path_, 5));
  EXPECT_THAT(ListFiles(), ElementsAre("2/dropped"));
  EXPECT_EQ(PublishRows(Sequence(2)), 3);
}

TEST_F(PruneTest, DoesNotReviveAVersionFromBeforeADrop) {
  PublishRows(Sequence(2));
  Must(Drop(path_));
  PublishRows(Sequence(2));
  Must(Prune(path_, 1, {1}));
  EXPECT_THAT(Versions(), ElementsAre(3));
}

TEST_F(PruneTest, RemovesAbandonedDraftsButNotLiveOnes) {
  PublishRows(Sequence(2));
  Publication publication = {{{"t", MakeTable(Sequence(4))}}};
  publication.progress = [&](auto, auto, auto) {
    std::filesystem::create_directory(PathOf(".staging-killed"));
    WriteFile(".staging-killed/.lock", "");
    return Prune(path_, 1).status();
  };
  EXPECT_EQ(Must(Publish(path_, publication)).version, 2);
  EXPECT_EQ(ReadBack(Must(Load(2)), "t"), Sequence(4));
  EXPECT_FALSE(std::filesystem::exists(PathOf(".staging-killed")));
}

TEST_F(PruneTest, RemovesNothingOutsideTheRepository) {
  for (int i = 0; i < 3; ++i) PublishRows(Sequence(2));
  const std::string outside = root_ + "/outside";
  std::filesystem::rename(PathOf("1"), outside);
  for (const char* link : {"1", "2/link", ".staging-link"}) {
    std::filesystem::create_symlink(outside, PathOf(link));
  }
  Must(Prune(path_, 1));
  EXPECT_TRUE(std::filesystem::exists(outside + "/manifest.json"));
  EXPECT_TRUE(std::filesystem::exists(outside + "/t.0.safetensors"));
}

}  // namespace
}  // namespace rowcall
