#include "server/versions/policy.h"

#include <chrono>
#include <utility>

#include "gmock/gmock.h"

namespace rowcall::policy {
namespace {

using std::chrono::seconds;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;

constexpr Duration kGrace = seconds(5);

// Shard 0 of 2, with the model "m".
class PolicyTest : public ::testing::Test {
 protected:
  // The actions, as "load 1", "cancel 2" or "free 3".
  std::vector<std::string> Step(Duration later = {}) {
    now_ += later;
    Decision decision =
        Decide(state_, {now_, {{.shards = 2}, 0}, kGrace, repository_, peers_});
    state_ = std::move(decision.state);
    std::vector<std::string> actions;
    for (const Action& action : decision.actions) {
      constexpr const char* kVerbs[] = {"load ", "cancel ", "free "};
      actions.push_back(kVerbs[static_cast<int>(action.kind)] +
                        std::to_string(action.version));
    }
    return actions;
  }

  void EndLoad(Outcome::Kind kind = Outcome::Kind::kLoaded) {
    RecordOutcome({kind, "the reason"}, now_, kGrace, model());
  }

  void Hear(size_t peer, int shard, ModelStatus status, bool ready = false) {
    status.name = "m";
    peers_.resize(std::max(peers_.size(), peer + 1));
    peers_[peer] = std::make_shared<Report>(
        Report{.placement = Placement{{.shards = 2}, shard},
               .ready = ready,
               .models = {std::move(status)}});
  }

  void ServeVersionOne() {
    repository_["m"].versions = {1};
    Step();
    EndLoad();
    Hear(0, 1, {.next = 1, .held = {1}});
    Step();
    Hear(0, 1, {.serving = 1, .held = {1}});
  }

  ModelState& model() { return state_.models["m"]; }

  Time now_;
  State state_;
  std::map<std::string, VersionList> repository_;
  std::vector<std::shared_ptr<const Report>> peers_;
};

TEST_F(PolicyTest, ColdStartWaitsForEveryShardAndIsThenReadyAtOnce) {
  repository_["m"].versions = {1, 2};
  EXPECT_THAT(Step(), ElementsAre("load 2"));
  EndLoad();
  Step(seconds(60));
  EXPECT_EQ(model().serving, 0);
  EXPECT_FALSE(state_.ready);

  Hear(0, 1, {.next = 2, .held = {2}});
  Hear(1, 0, {.next = 2, .held = {2}});
  Step();
  EXPECT_EQ(model().serving, 2);
  EXPECT_TRUE(state_.ready);
}

TEST_F(PolicyTest, RestartedReplicaLoadsServingFirstAndWaitsToBeReady) {
  repository_["m"].versions = {1, 2, 3};
  Hear(0, 0, {.serving = 1, .next = 2, .held = {1}}, /*ready=*/true);
  EXPECT_THAT(Step(), ElementsAre("load 1"));
  EndLoad();
  EXPECT_THAT(Step(), ElementsAre("load 2"));
  Step(kGrace - seconds(1));
  EXPECT_FALSE(state_.ready);
  Step(seconds(1));
  EXPECT_TRUE(state_.ready);
}

TEST_F(PolicyTest, ReplacedVersionIsFreedAfterTheGracePeriod) {
  ServeVersionOne();
  repository_["m"].versions = {2};
  Step();
  EndLoad();
  Hear(0, 1, {.serving = 2, .held = {1, 2}});
  EXPECT_THAT(Step(), IsEmpty());
  EXPECT_THAT(Step(kGrace - seconds(1)), IsEmpty());
  EXPECT_THAT(Step(seconds(1)), ElementsAre("free 1"));
}

TEST_F(PolicyTest, OnlyAVotersRefusalVetoes) {
  ServeVersionOne();
  repository_["m"].versions = {2};
  Hear(1, 1, {.serving = 1, .refused = {{2, "no"}}});
  EXPECT_THAT(Step(), ElementsAre("load 2"));
  Hear(1, 1, {.serving = 1, .held = {1}, .refused = {{2, "no"}}});
  EXPECT_THAT(Step(), ElementsAre("cancel 2"));
}

TEST_F(PolicyTest, WaitsForAReplicaThatIsBehindButNotForAnEmptyOne) {
  repository_["m"].versions = {3};
  Hear(0, 1, {.serving = 2, .next = 3, .held = {2, 3}});
  Hear(1, 1, {.serving = 2, .next = 3, .held = {1}});
  for (int version = 2; version <= 3; ++version) {
    Step();
    EndLoad();
  }
  Step();
  EXPECT_EQ(model().serving, 2);
  Hear(1, 1, {.serving = 2, .next = 3});
  Step();
  EXPECT_EQ(model().serving, 3);
}

TEST_F(PolicyTest, RefusalStandsUntilARetrySucceeds) {
  ServeVersionOne();
  repository_["m"].versions = {2};
  Step();
  EndLoad(Outcome::Kind::kFailed);
  EXPECT_THAT(Step(), IsEmpty());
  EXPECT_THAT(Step(seconds(1)), ElementsAre("load 2"));
  EXPECT_THAT(Describe(state_)[0].refused, ElementsAre(Pair(2, "the reason")));
  EndLoad();
  Step();
  EXPECT_EQ(model().next, 2);
  EXPECT_THAT(Describe(state_)[0].refused, IsEmpty());
}

TEST_F(PolicyTest, WaitsForMemoryBeforeRefusing) {
  ServeVersionOne();
  repository_["m"].versions = {2};
  Step();
  EndLoad(Outcome::Kind::kCrowded);
  EXPECT_THAT(Describe(state_)[0].refused, IsEmpty());
  EXPECT_THAT(Step(3 * kGrace), ElementsAre("load 2"));
  EndLoad(Outcome::Kind::kCrowded);
  EXPECT_THAT(Describe(state_)[0].refused, ElementsAre(Pair(2, "the reason")));
}

TEST_F(PolicyTest, ServerThatIsBehindKeepsAVersionToCatchUpFrom) {
  ServeVersionOne();
  Hear(0, 1, {.serving = 9, .held = {9}});
  EXPECT_THAT(Step(), ElementsAre("load 9"));
  EXPECT_FALSE(state_.ready);
  EXPECT_THAT(Step(2 * kGrace), IsEmpty());
  EndLoad();
  EXPECT_THAT(Step(), ElementsAre("free 1"));
}

TEST_F(PolicyTest, DropOverridesPeersThatHaveNotSeenIt) {
  ServeVersionOne();
  repository_["m"] = {.dropped_at = 2};
  Step();
  EXPECT_EQ(model().serving, 0);
  EXPECT_THAT(Step(kGrace), ElementsAre("free 1"));
  EXPECT_THAT(Describe(state_), IsEmpty());
  EXPECT_TRUE(state_.ready);
}

TEST_F(PolicyTest, NewModelDoesNotAffectReadiness) {
  ServeVersionOne();
  repository_["canary"].versions = {7};
  EXPECT_THAT(Step(), ElementsAre("load 7"));
  EXPECT_TRUE(state_.ready);
}

TEST_F(PolicyTest, IsNotReadyWhenItsOnlyVersionIsRefused) {
  repository_["m"].versions = {1};
  Step();
  EndLoad(Outcome::Kind::kFailed);
  Step();
  EXPECT_FALSE(state_.ready);
}

}  // namespace
}  // namespace rowcall::policy
