#include "client/router/cluster_view.h"

#include "core/base/reason.h"
#include "gtest/gtest.h"
#include "tests/unit/status_matchers.h"

namespace rowcall {
namespace {

using enum absl::StatusCode;

struct Says {
  int shard = 0;
  Layout layout = {.shards = 2};
  std::string repository = "r";
  uint64_t version = 1;  // 0 for no model.
  std::string content = "c";
  bool ready = true;
};

Member Up(const std::string& address, const Says& says) {
  Report report{.server_id = address,
                .placement = Placement{says.layout, says.shard},
                .repository_id = says.repository,
                .ready = says.ready};
  if (says.version > 0) {
    report.models = {{.name = "m", .serving = says.version}};
    report.versions = {std::make_shared<ModelInfo>(
        ModelInfo{"m", says.version, says.content})};
  }
  return {.endpoint = {address},
          .report = std::make_shared<Report>(report),
          .last_shard = says.shard};
}

Member Down(const std::string& address, int shard) {
  return {.endpoint = {address},
          .failure = absl::UnavailableError("gone"),
          .last_shard = shard};
}

TEST(ClusterView, FindsShardsInAnyOrder) {
  const ClusterView view =
      BuildView({Up("b", {1}), Up("a", {0}), Up("c", {1}), Up("a", {0})}, {});
  EXPECT_THAT(view.Check(), IsOk());
  EXPECT_EQ(view.replicas, (std::vector<std::vector<size_t>>{{1}, {0, 2}}));
}

TEST(ClusterView, RefusesByNameAServerThatDisagrees) {
  for (const auto& [says, why] : std::vector<std::pair<Says, const char*>>{
           {{1, {.shards = 3}}, "it is shard 1/3, but a is shard 0/2"},
           {{1, {2, Strategy::kDiv}},
            "its strategy is div, but that of a is mod"},
           {{1, {2, Strategy::kMod, 0}}, "its --mirror-below is 0"},
           {{.shard = 1, .repository = "other"},
            R"(it serves repository "other")"},
           {{.shard = 1, .content = "other"}, "its content for version 1"}}) {
    const ClusterView view = BuildView({Up("a", {0}), Up("b", says)}, {});
    EXPECT_THAT(view.CheckConfiguration(),
                Fails(kFailedPrecondition, "b is not of the same cluster"));
    EXPECT_THAT(view.Check(), Fails(kFailedPrecondition, why));
  }
}

TEST(ClusterView, ANewcomerCannotOutvoteTheCluster) {
  const ClusterView before =
      BuildView({Down("a", 0), Up("b", {0}), Up("c", {1})}, {});
  for (const Says& says : {Says{.layout = {.shards = 3}},
                           Says{.repository = "x"}, Says{.content = "x"}}) {
    const ClusterView view =
        BuildView({Up("a", says), Up("b", {0}), Up("c", {1})}, before);
    EXPECT_FALSE(view.members[0].accepted());
    EXPECT_THAT(view.Check(), IsOk());
  }
}

TEST(ClusterView, NamesAMissingOrDeadShard) {
  EXPECT_THAT(
      BuildView({Up("a", {0}), Up("b", {0})}, {}).CheckConfiguration(),
      Fails(kFailedPrecondition,
            "shard 1 of 2 is missing: a holds shard 0; b holds shard 0"));
  const ClusterView dead = BuildView({Up("a", {0}), Down("b", 1)}, {});
  EXPECT_THAT(dead.CheckConfiguration(), IsOk());
  EXPECT_THAT(
      dead.Check(),
      Fails(kUnavailable, "shard 1 of 2 is unavailable: b unreachable: gone"));
}

TEST(ClusterView, AShardThatEndedItsStreamForOverloadIsCalledBusy) {
  Member busy = Down("b", 1);
  busy.failure = Overloaded("no memory");
  const absl::Status status =
      BuildView({Up("a", {0}), busy}, {}).ExplainShard(1, nullptr);
  EXPECT_THAT(status, Fails(kResourceExhausted, "overloaded: no memory"));
  EXPECT_TRUE(IsOverload(status));
}

TEST(ClusterView, VersionsNeverFall) {
  ClusterView view = BuildView(
      {Up("a", {.version = 5}), Up("b", {.shard = 1, .version = 4})}, {});
  EXPECT_EQ(view.models.at(0).serving->version, 5);
  EXPECT_EQ(view.models.at(0).older.at(0)->version, 4);

  view = BuildView({Down("a", 0), Down("b", 1)}, view);
  EXPECT_EQ(view.models.at(0).serving->version, 5);

  view = BuildView(
      {Up("a", {.version = 4}), Up("b", {.shard = 1, .version = 4})}, view);
  EXPECT_EQ(view.models.at(0).serving->version, 5);
  EXPECT_THAT(view.Check(), Fails(kUnavailable, "a does not hold version 5"));
}

TEST(ClusterView, AVersionThatOneShardHasFreedWillNotComeBack) {
  const ModelInfo old = {"m", 4, "c"};
  const Member behind = Up("b", {.shard = 1, .version = 4});
  const ClusterView view = BuildView({Up("a", {.version = 5}), behind}, {});
  EXPECT_THAT(view.ExplainShard(0, &old),
              Fails(kFailedPrecondition, "no longer held by shard 0"));
  EXPECT_THAT(BuildView({Down("a", 0), behind}, view).ExplainShard(0, &old),
              Fails(kUnavailable, "a unreachable"));
}

TEST(ClusterView, OnlyAReadyServerCanSayThatAModelIsGone) {
  const ClusterView before = BuildView({Up("a", {})}, {});
  EXPECT_EQ(BuildView({Up("a", {.version = 0, .ready = false})}, before)
                .models.size(),
            1);
  EXPECT_EQ(BuildView({Up("a", {.version = 0})}, before).models.size(), 0);
}

}  // namespace
}  // namespace rowcall
