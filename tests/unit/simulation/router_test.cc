// The real lanes, dispatchers, links and shard sessions, on one thread, with a
// fake network and clock. A seed fixes the whole run, so a failure repeats.
// --gtest_random_seed=N starts from another seed.

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <map>
#include <numeric>
#include <stop_token>
#include <tuple>

#include "client/router/lane.h"
#include "core/base/reason.h"
#include "gtest/gtest.h"
#include "tests/unit/simulation/fake_network.h"
#include "tests/unit/status_matchers.h"

namespace rowcall::simulation {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

enum class Weather {
  // Faults strike only one of each shard's replicas, and versions change as
  // real servers change them. No lookup may fail.
  kSurvivable,
  // Anything breaks at any time, servers change versions out of step, queues
  // are short, and callers are impatient.
  kHostile,
};

constexpr seconds kStorm{5};
constexpr int kLookups = 120;
constexpr uint64_t kLastVersion = 5;
constexpr milliseconds kWorkersDelay{2};
// A poller notices a deadline that was set while it slept within a tick. Then
// the workers may have a last turn and a merge to do.
constexpr milliseconds kLateness = milliseconds(10) + 2 * kWorkersDelay;

// What happened, by name, so that tests can show that it did.
using Tally = std::map<std::string, int64_t>;

class Run final : private RouterObserver {
 public:
  Run(uint64_t seed, Weather weather, Tally& tally)
      : world_(seed), hostile_(weather == Weather::kHostile), tally_(tally) {
    MakeServers();
    MakeRouter();
  }

  void Play() {
    if (!hostile_) world_.RunFor(milliseconds(100));
    ScheduleFaults();
    ScheduleVersions();
    for (int i = 0; i < kLookups;) {
      const Clock::duration delay = world_.UpTo(kStorm);
      for (int64_t burst = world_.Between(1, 8); burst > 0; --burst, ++i) {
        world_.In(delay, [this] { Ask(hostile_); });
      }
    }
    world_.RunFor(kStorm + seconds(6));

    // By now the router must have recovered.
    calm_ = true;
    Ask(/*impatient=*/false);
    world_.RunFor(milliseconds(100));
    EXPECT_EQ(newest_, kLastVersion);
    for (const auto& [address, server] : servers_) {
      EXPECT_EQ(server.memory_used(), 0) << address;
    }

    for (int i = 0; hostile_ && i < 4; ++i) Ask(/*impatient=*/true);
    for (const auto& lane : lanes_) lane->Stop();
    world_.RunFor(seconds(1));
    for (const Asked& asked : asked_) EXPECT_EQ(asked.endings, 1);
    EXPECT_EQ(shared_->lookups + shared_->long_calls + shared_->long_cost, 0);
    EXPECT_EQ(budget_.used(), 0);
  }

  ~Run() override {
    // These hold memory of the servers'.
    lanes_.clear();
    for (auto& [address, server] : servers_) server.BreakConnections();
  }

 private:
  struct Asked {
    std::vector<int64_t> ids;
    Request request;
    std::stop_source stop;
    Clock::time_point deadline;
    uint64_t least_version = 0;
    bool must_succeed = false;
    int endings = 0;
  };

  void MakeServers() {
    const Layout layout{.shards = static_cast<int>(world_.Between(1, 3)),
                        .mirror_below = 0};
    const int64_t replicas = world_.Between(hostile_ ? 1 : 2, 3);
    const int64_t max_calls = hostile_ && world_.OneIn(2) ? 4 : 1024;
    const bool embedded = world_.OneIn(2);
    for (int replica = 0; replica < replicas; ++replica) {
      for (int shard = 0; shard < layout.shards; ++shard) {
        const std::string address = fmt::format("10.0.{}.{}:1", replica, shard);
        FakeServer& server =
            servers_
                .try_emplace(address, world_, Placement{layout, shard},
                             max_calls)
                .first->second;
        if (embedded && local_ == nullptr) {
          local_ = &server.catalog();
          continue;
        }
        options_.targets.push_back(address);
        if (hostile_ || replica == 1) frail_.push_back(&server);
      }
    }
  }

  void MakeRouter() {
    options_.streams = static_cast<int>(world_.Between(1, 3));
    if (hostile_ && world_.OneIn(3)) options_.max_calls_in_flight = 10;
    membership_.emplace(options_.targets, local_, "local", nullptr);
    for (const std::string& target : options_.targets) {
      membership_->SetEndpoints(target, {{target, target}});
    }
    shared_.reset(new Lane::Shared{
        .options = options_,
        .local = local_,
        .observer = *this,
        .membership = *membership_,
        .memory = memory_,
        .offload = [this](std::function<void()> step) {
          ++tally_["offload"];
          world_.In(world_.UpTo(kWorkersDelay), std::move(step));
        }});
    for (int i = 0; i < options_.streams; ++i) {
      auto transport = std::make_unique<FakeTransport>(world_, servers_);
      transports_.push_back(transport.get());
      lanes_.push_back(
          std::make_unique<Lane>(*shared_, std::move(transport), i == 0));
      transports_[i]->PollWith([lane = lanes_[i].get()] { lane->PollOnce(); });
    }
  }

  // Sees to it that lookups are in flight after that delay, and returns it.
  Clock::duration Busy(Clock::duration delay) {
    for (int i = 0; i < 2; ++i) {
      world_.In(delay - world_.UpTo(2 * kUsualLatency),
                [this] { Ask(hostile_); });
    }
    return delay;
  }

  void ScheduleFaults() {
    for (int64_t i = frail_.empty() ? 0 : world_.Between(0, 30); i > 0; --i) {
      FakeServer* server = frail_[world_.Between(0, std::ssize(frail_) - 1)];
      world_.In(Busy(world_.UpTo(kStorm)), [this, server] { Strike(*server); });
    }
  }

  void Strike(FakeServer& server) {
    switch (world_.Between(0, 3)) {
      case 0:
        return server.BreakConnections();
      case 1:
        return server.Restart(world_.UpTo(milliseconds(600)));
      case 2:
        // A long one outlasts the router's patience.
        return server.Freeze(
            world_.UpTo(milliseconds(world_.OneIn(4) ? 4000 : 300)));
      default:
        world_.In(milliseconds(500),
                  [&server] { server.latency = kUsualLatency; });
        server.latency = world_.UpTo(milliseconds(60));
    }
  }

  void ScheduleVersions() {
    constexpr milliseconds kStep{300};
    for (uint64_t version = 2; version <= kLastVersion; ++version) {
      for (auto& entry : servers_) {
        FakeServer* server = &entry.second;
        Clock::duration time = seconds(version - 2);
        // In step, all servers take one step before any takes the next.
        const auto next = [&] {
          return hostile_ ? time += world_.UpTo(kStep / 4)
                          : (time += kStep) + world_.UpTo(kStep);
        };
        world_.In(next(), [=] { server->Load(version); });
        world_.In(next(), [=] { server->Serve(version); });
        world_.In(Busy(next()), [=] { server->FreeBelow(version); });
      }
    }
  }

  void Ask(bool impatient) {
    Asked& asked = asked_.emplace_back();
    // A large gather comes in chunks, and a large sum needs the workers.
    const bool large = world_.OneIn(40);
    asked.ids.resize(large ? 900 : world_.Between(1, 6));
    for (int64_t& id : asked.ids) id = world_.Between(0, kRows - 1);
    Query query{.table = "t", .ids = asked.ids};
    if (world_.OneIn(2)) {
      query.combiner = Combiner::kSum;
      query.max_norm = 1e30;  // It clips nothing, but is costly.
      query.norm_type = large ? 3 : 2;
    }
    asked.request = {.queries = {query}, .stop = asked.stop.get_token()};
    if (impatient) {
      asked.request.allow_partial = world_.OneIn(3);
      asked.request.timeout = absl::Microseconds(
          world_.Between(1, world_.OneIn(2) ? 5'000 : 900'000));
      if (world_.OneIn(5)) {
        world_.In(world_.UpTo(milliseconds(world_.OneIn(2) ? 1 : 30)),
                  [&asked] { asked.stop.request_stop(); });
      }
    }
    asked.must_succeed = !impatient;
    asked.deadline = After(asked.request.timeout);
    asked.least_version = newest_;

    const size_t lane = world_.Between(0, std::ssize(lanes_) - 1);
    if (blocked_ || calm_ || !world_.OneIn(8)) {
      return lanes_[lane]->LookupAsync(
          asked.request,
          [this, &asked](const absl::StatusOr<Reply>& reply) {
            Judge(asked, reply);
          },
          nullptr);
    }
    blocked_ = true;
    transports_[lane]->Block(
        [&] { Judge(asked, lanes_[lane]->Lookup(asked.request)); });
    blocked_ = false;
  }

  void Judge(Asked& asked, const absl::StatusOr<Reply>& reply) {
    ++asked.endings;
    ++tally_[absl::StatusCodeToString(reply.status().code())];
    tally_["nanoseconds"] +=
        world_.now().time_since_epoch().count() % 1'000'003;
    EXPECT_LE((world_.now() - asked.deadline).count(),
              Clock::duration(kLateness).count())
        << reply.status();
    if (!reply.ok()) {
      const absl::Status& error = reply.status();
      EXPECT_FALSE(asked.must_succeed) << error;
      // An old version may be gone from a shard before the new one is known.
      EXPECT_TRUE(
          IsShardFailure(error) || absl::IsFailedPrecondition(error) ||
          (absl::IsCancelled(error) && (calm_ || asked.stop.stop_requested())))
          << error;
      return;
    }
    EXPECT_GE(reply->version, asked.least_version);
    newest_ = std::max(newest_, reply->version);
    const Result& result = reply->results.at(0);
    if (!result.unavailable.empty()) {
      ++tally_["partial"];
      EXPECT_TRUE(asked.request.allow_partial);
    }
    CheckRows(asked, reply->version, result);
  }

  static void CheckRows(const Asked& asked, uint64_t version,
                        const Result& result) {
    const bool summed = asked.request.queries[0].combiner == Combiner::kSum;
    const std::span<const float> values = result.values.values<float>();
    ASSERT_EQ(values.size(), kWidth * (summed ? 1 : asked.ids.size()));
    for (const int64_t column : {int64_t{0}, kWidth / 2, kWidth - 1}) {
      double sum = 0;
      for (int64_t i = 0; i < std::ssize(asked.ids); ++i) {
        const float value = std::ranges::binary_search(result.unavailable, i)
                                ? 0
                                : ValueOf(version, asked.ids[i], column);
        sum += value;
        if (!summed) {
          ASSERT_EQ(values[i * kWidth + column], value) << "id " << i;
        }
      }
      if (summed) {
        ASSERT_NEAR(values[column], sum, sum * 1e-5);
      }
    }
  }

  void OnRetry() override { ++tally_["retry"]; }
  void OnHedge() override { ++tally_["hedge"]; }

  World world_;
  const bool hostile_;
  Tally& tally_;
  Servers servers_;
  std::vector<FakeServer*> frail_;
  Catalog* local_ = nullptr;

  Router::Options options_;
  std::optional<Membership> membership_;
  MemoryBudget budget_;
  MemoryAccount memory_{budget_};
  std::unique_ptr<Lane::Shared> shared_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::vector<FakeTransport*> transports_;

  std::deque<Asked> asked_;
  uint64_t newest_ = 0;  // Of any reply so far.
  bool blocked_ = false;
  bool calm_ = false;
};

std::string last_words;

// A broken invariant aborts, and GoogleTest would not say which seed broke it.
void SayLastWords(int /*signal*/) {
  std::ignore = write(STDERR_FILENO, last_words.data(), last_words.size());
}

Tally PlaySeeds(Weather weather, int seeds) {
  std::signal(SIGABRT, SayLastWords);
  Tally tally;
  const int first = GTEST_FLAG_GET(random_seed);
  for (int seed = first; seed < first + seeds && !testing::Test::HasFailure();
       ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    last_words = fmt::format("with seed {}\n", seed);
    Run(seed, weather, tally).Play();
  }
  return tally;
}

TEST(RouterSimulation, EveryLookupEndsOnceInTimeWithRightRowsOrAnError) {
  Tally tally = PlaySeeds(Weather::kHostile, 150);
  for (const char* event :
       {"OK", "CANCELLED", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED",
        "UNAVAILABLE", "partial", "retry", "hedge", "offload"}) {
    EXPECT_GT(tally[event], 20) << event;
  }
}

TEST(RouterSimulation, NoLookupFailsWhileEachShardHasASoundReplica) {
  Tally tally = PlaySeeds(Weather::kSurvivable, 100);
  EXPECT_GT(tally["retry"], 20);
  EXPECT_GT(tally["hedge"], 20);
}

TEST(RouterSimulation, ASeedFixesTheRun) {
  EXPECT_EQ(PlaySeeds(Weather::kHostile, 5), PlaySeeds(Weather::kHostile, 5));
}

}  // namespace
}  // namespace rowcall::simulation
