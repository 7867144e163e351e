#include "rowcall/router.h"

#include <array>
#include <future>
#include <latch>
#include <random>
#include <set>
#include <thread>

#include "gtest/gtest.h"
#include "tests/unit/router/test_server.h"
#include "tests/unit/tables.h"

namespace rowcall {
namespace {

using enum absl::StatusCode;
using Ids = std::vector<int64_t>;
using testing::HasSubstr;

template <typename Condition>
bool Eventually(Condition condition) {
  const absl::Time deadline = absl::Now() + absl::Seconds(30);
  while (!condition()) {
    if (absl::Now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

Ids RandomIds(size_t count, unsigned seed = 0) {
  std::mt19937 random(seed);
  Ids ids(count);
  for (int64_t& id : ids) id = random() % TestServer::kRows;
  return ids;
}

Request For(const Ids& ids) {
  return {.queries = {{.table = "t", .ids = ids}},
          .timeout = absl::Seconds(60)};
}

testing::AssertionResult IsRight(const absl::StatusOr<Reply>& reply,
                                 const Ids& ids) {
  if (!reply.ok()) return testing::AssertionFailure() << reply.status();
  const std::span<const float> values =
      reply->results.at(0).values.values<float>();
  constexpr int64_t kWidth = TestServer::kWidth;
  if (values.size() != ids.size() * kWidth)
    return testing::AssertionFailure() << "wrong size";
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] !=
        static_cast<float>(reply->version + ids[i / kWidth] * kWidth +
                           i % kWidth)) {
      return testing::AssertionFailure() << "wrong value at " << i;
    }
  }
  return testing::AssertionSuccess();
}

// The parameter says which servers take only gRPC.
enum class OnGrpc : uint8_t { kNone, kOdd, kAll };

class RouterTest : public testing::TestWithParam<OnGrpc> {
 protected:
  void Start(int shards, int replicas, Router::Options options = {},
             ServerOptions server = {}) {
    for (int i = 0; i < shards * replicas; ++i) {
      const bool grpc = GetParam() == OnGrpc::kAll ||
                        (GetParam() == OnGrpc::kOdd && i % 2 == 1);
      server.transport =
          grpc ? Router::TransportMode::kGrpc : Router::TransportMode::kAuto;
      servers_.push_back(
          std::make_unique<TestServer>(i % shards, shards, server));
      options.targets.push_back(servers_.back()->address());
    }
    options.connect_timeout = absl::Seconds(30);
    router_ = Must(Router::Connect(options));
  }

  std::future<absl::StatusOr<Reply>> Send(Request request) {
    auto promise = std::make_shared<std::promise<absl::StatusOr<Reply>>>();
    router_->LookupAsync(std::move(request),
                         [promise](absl::StatusOr<Reply> reply) {
                           promise->set_value(std::move(reply));
                         });
    return promise->get_future();
  }

  // Connect() waits for only the first lane's streams, and a lookup with under
  // 2 ms left does not wait for another lane's. Send() takes the lanes in turn.
  bool EveryLaneReachesEveryServer(size_t lanes) {
    std::set<std::pair<size_t, size_t>> reached;
    size_t turn = 0;
    return Eventually([&] {
      std::vector<int> before;
      before.reserve(servers_.size());
      for (const auto& server : servers_) before.push_back(server->queries());
      EXPECT_TRUE(IsRight(Send(For(both_)).get(), both_));
      for (size_t i = 0; i < servers_.size(); ++i) {
        if (servers_[i]->queries() > before[i]) reached.emplace(turn, i);
      }
      turn = (turn + 1) % lanes;
      return reached.size() == lanes * servers_.size();
    });
  }

  const Ids both_ = {0, 1};
  const Ids even_ = {0, 2};
  std::vector<std::unique_ptr<TestServer>> servers_;
  std::unique_ptr<Router> router_;
};

INSTANTIATE_TEST_SUITE_P(
    , RouterTest, testing::Values(OnGrpc::kNone, OnGrpc::kOdd, OnGrpc::kAll),
    [](const testing::TestParamInfo<OnGrpc>& info) {
      return (std::array{"Direct", "Mixed", "Grpc"}[info.index]);
    });

TEST_P(RouterTest, SaysWhichTransportIsInUse) {
  Start(2, 1);
  const Description description = Must(router_->Describe());
  EXPECT_EQ(description.servers.at(0).transport,
            GetParam() == OnGrpc::kAll ? "grpc" : "direct");
  EXPECT_EQ(description.servers.at(1).transport,
            GetParam() == OnGrpc::kNone ? "direct" : "grpc");
}

// Rows may go from the socket into that buffer, which its caller then reuses.
TEST_P(RouterTest, LeavesTheCallersBufferAloneOnceALookupHasEnded) {
  Start(1, 2);
  Ids ids(200'000);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = i % TestServer::kRows;
  std::vector<float> out(ids.size() * TestServer::kWidth);
  Request request = For(ids);
  request.queries[0].out = std::as_writable_bytes(std::span(out));
  for (request.timeout = absl::Microseconds(200);; request.timeout *= 1.3) {
    const absl::StatusOr<Reply> reply = router_->Lookup(request);
    if (reply.ok()) {
      EXPECT_TRUE(IsRight(reply, ids));
      break;
    }
    ASSERT_LT(request.timeout, absl::Minutes(1)) << reply.status();
    std::ranges::fill(out, -1);
    for (int i = 0; i < 4; ++i) {
      ASSERT_TRUE(IsRight(router_->Lookup(For(both_)), both_));
    }
    ASSERT_EQ(std::ranges::count(out, -1), std::ssize(out));
  }
}

TEST_P(RouterTest, AsksOnlyTheShardsThatAreNeeded) {
  Start(2, 1);
  EXPECT_TRUE(IsRight(router_->Lookup(For(even_)), even_));
  EXPECT_EQ(servers_[0]->queries(), 1);
  EXPECT_EQ(servers_[1]->queries(), 0);
}

TEST_P(RouterTest, AsksAllShardsAtOnce) {
  Start(2, 1);
  for (const auto& server : servers_) server->Freeze();
  auto reply = Send(For(both_));
  EXPECT_TRUE(Eventually(
      [&] { return servers_[0]->queries() + servers_[1]->queries() == 2; }));
  for (const auto& server : servers_) server->Thaw();
  EXPECT_TRUE(IsRight(reply.get(), both_));
}

TEST_P(RouterTest, WritesALargeReplyIntoTheCallersBuffer) {
  Start(2, 1);
  // No id repeats soon enough to be noticed, so every row crosses the wire.
  Ids ids(400'000);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = i % TestServer::kRows;
  std::vector<float> out(ids.size() * TestServer::kWidth);
  Request request = For(ids);
  request.queries[0].out = std::as_writable_bytes(std::span(out));
  EXPECT_TRUE(IsRight(router_->Lookup(request), ids));
  EXPECT_EQ(out.back(), TestServer::kRows * TestServer::kWidth);
  EXPECT_TRUE(IsRight(Send(For(ids)).get(), ids));
}

TEST_P(RouterTest, ServesBlockingAndAsynchronousCallersAtOnce) {
  Start(3, 2, {.streams = 2});
  std::vector<std::jthread> callers;
  callers.reserve(8);
  for (unsigned caller = 0; caller < 8; ++caller) {
    callers.emplace_back([this, caller] {
      for (unsigned i = 0; i < 200; ++i) {
        const Ids ids = RandomIds(i * 3, caller * 1000 + i);
        ASSERT_TRUE(IsRight(
            caller < 6 ? router_->Lookup(For(ids)) : Send(For(ids)).get(),
            ids));
      }
    });
  }
}

TEST_P(RouterTest, EveryCallEndsWhileCancellationsAndDeadlinesRaceAnswers) {
  Start(2, 2, {.streams = 2});
  ASSERT_TRUE(EveryLaneReachesEveryServer(2));
  const auto race = [this](unsigned seed) {
    std::mt19937 random(seed);
    const Ids ids = RandomIds(random() % 2000, seed);
    std::stop_source source;
    Request request = For(ids);
    request.stop = source.get_token();
    if (random() % 2 == 0)
      request.timeout = absl::Microseconds(random() % 3000);
    const std::jthread canceller([&source, pause = random() % 3000] {
      std::this_thread::sleep_for(std::chrono::microseconds(pause));
      source.request_stop();
    });
    const absl::StatusOr<Reply> reply =
        random() % 2 == 0 ? router_->Lookup(request) : Send(request).get();
    if (reply.ok()) {
      EXPECT_TRUE(IsRight(reply, ids));
    } else {
      EXPECT_THAT(
          reply.status().code(),
          testing::AnyOf(kCancelled, kDeadlineExceeded, kResourceExhausted))
          << reply.status();
    }
  };
  std::vector<std::jthread> callers;
  callers.reserve(4);
  for (unsigned caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&race, caller] {
      for (unsigned i = 0; i < 250; ++i) race(caller * 1000 + i);
    });
  }
  servers_[0].reset();
  callers.clear();
  EXPECT_TRUE(IsRight(router_->Lookup(For(both_)), both_));
}

TEST_P(RouterTest, ADeadlineNamesTheShardThatWasLate) {
  Start(2, 1);
  servers_[1]->Freeze();
  const Ids odd = {1};
  Request request = For(odd);
  request.timeout = absl::Milliseconds(100);
  const std::string late = "shard 1 at " + servers_[1]->address();
  EXPECT_THAT(router_->Lookup(request), Fails(kDeadlineExceeded, late));
  EXPECT_THAT(Send(request).get(), Fails(kDeadlineExceeded, late));
  request.allow_partial = true;
  EXPECT_EQ(Must(router_->Lookup(request)).results.at(0).unavailable, Ids{0});

  servers_[1]->Thaw();
  EXPECT_TRUE(
      Eventually([&] { return IsRight(router_->Lookup(For(both_)), both_); }));
}

TEST_P(RouterTest, CancelsBlockingAndAsynchronousCalls) {
  Start(1, 1);
  servers_[0]->Freeze();
  std::stop_source source;
  Request request = For(both_);
  request.stop = source.get_token();
  auto blocking =
      std::async(std::launch::async, [&] { return router_->Lookup(request); });
  ASSERT_TRUE(Eventually([&] { return servers_[0]->queries() == 1; }));
  auto asynchronous = Send(request);
  source.request_stop();
  EXPECT_THAT(blocking.get(), Fails(kCancelled, "cancelled"));
  EXPECT_THAT(asynchronous.get(), Fails(kCancelled, "cancelled"));
  EXPECT_THAT(router_->Lookup(request), Fails(kCancelled, "cancelled"));
}

TEST_P(RouterTest, DestructionCancelsWhatIsRunning) {
  Start(1, 1);
  servers_[0]->Freeze();
  auto reply = Send(For(both_));
  router_.reset();
  EXPECT_THAT(reply.get(), Fails(kCancelled, "destroyed"));
}

TEST_P(RouterTest, DestructionWaitsForBlockingCallersToLeave) {
  Start(1, 1);
  servers_[0]->Freeze();
  auto reply = std::async(std::launch::async, [&, router = router_.get()] {
    return router->Lookup(For(both_));
  });
  ASSERT_TRUE(Eventually([&] { return servers_[0]->queries() == 1; }));
  router_.reset();
  EXPECT_THAT(reply.get(), Fails(kCancelled, "destroyed"));
}

TEST_P(RouterTest, ACallbackMayStartACallButNotBlock) {
  Start(1, 1);
  std::latch done(1);
  router_->LookupAsync(For(both_), [&](const absl::StatusOr<Reply>&) {
    EXPECT_THAT(router_->Lookup(For(both_)),
                Fails(kFailedPrecondition, "must not block"));
    router_->LookupAsync(For(both_), [&](const absl::StatusOr<Reply>& reply) {
      EXPECT_TRUE(IsRight(reply, both_));
      done.count_down();
    });
  });
  done.wait();
  router_.reset();
}

TEST_P(RouterTest, ShedsCallsBeyondItsBounds) {
  Start(1, 1, {.max_calls_in_flight = 2, .max_bytes_in_flight = 2000});
  servers_[0]->Freeze();
  auto first = Send(For(both_));
  EXPECT_THAT(router_->Lookup(For(RandomIds(100))),
              Fails(kResourceExhausted, "are in flight already"));
  auto second = Send(For(both_));
  EXPECT_THAT(router_->Lookup(For(both_)),
              Fails(kResourceExhausted, "2 lookups are in flight"));
  servers_[0]->Thaw();
  EXPECT_TRUE(IsRight(first.get(), both_));
  EXPECT_TRUE(IsRight(second.get(), both_));
}

TEST_P(RouterTest, ACallAboveAServersLimitsFailsAlone) {
  Start(1, 1, {}, {.limits = {.max_ids = 100}, .max_request_bytes = 3000});
  EXPECT_THAT(router_->Lookup(For(RandomIds(101))),
              Fails(kResourceExhausted, "--max-ids"));
  EXPECT_THAT(router_->Lookup(For(RandomIds(255))),
              Fails(kResourceExhausted, "--max-request-bytes"));
  EXPECT_TRUE(IsRight(router_->Lookup(For(both_)), both_));
}

TEST_P(RouterTest, ALimitIsNotPassedOffAsAFailedShard) {
  Start(1, 1, {}, {.limits = {.max_ids = 100}});
  const Ids ids = RandomIds(101);
  Request request = For(ids);
  request.allow_partial = true;
  EXPECT_THAT(router_->Lookup(request), Fails(kResourceExhausted, "--max-ids"));
}

TEST_P(RouterTest, AStandInRowDoesNotTakeARequestOverAServersLimits) {
  constexpr int64_t kBytes = 100 * TestServer::kWidth * sizeof(float);
  Start(1, 1, {}, {.limits = {.max_ids = 100, .max_reply_bytes = kBytes}});
  const Ids ids = RandomIds(100);
  Request request = For(ids);
  request.queries[0].on_missing = OnMissing::kDefault;
  request.queries[0].default_id = 0;
  EXPECT_TRUE(IsRight(router_->Lookup(request), ids));
}

TEST_P(RouterTest, SpreadsCallsOverReplicas) {
  Start(1, 2);
  EXPECT_TRUE(Eventually([&] {
    EXPECT_TRUE(IsRight(router_->Lookup(For(both_)), both_));
    return servers_[0]->queries() > 100 && servers_[1]->queries() > 100;
  }));
}

TEST_P(RouterTest, HedgesAroundAFrozenReplicaAndTakesItBack) {
  Start(1, 2);
  servers_[0]->Freeze();
  Request request = For(both_);
  request.timeout =
      absl::Milliseconds(2500);  // Less than it takes to be given up.
  for (int i = 0; i < 100; ++i)
    ASSERT_TRUE(IsRight(router_->Lookup(request), both_));
  servers_[0]->Thaw();
  EXPECT_TRUE(Eventually([&] {
    return router_->Lookup(request).ok() && servers_[0]->queries() > 50;
  }));
}

TEST_P(RouterTest, OutlivesOneReplicaAndNamesADeadShard) {
  Start(2, 2);
  const std::string address = servers_[3]->address();
  std::jthread stopper([&] { servers_[1].reset(); });
  for (int i = 0; i < 500; ++i)
    ASSERT_TRUE(IsRight(router_->Lookup(For(both_)), both_));
  stopper.join();

  servers_[3].reset();
  const absl::StatusOr<Reply> reply = router_->Lookup(For(both_));
  EXPECT_THAT(reply, Fails(kUnavailable, "shard 1"));
  EXPECT_THAT(reply.status().ToString(), HasSubstr(address));
  EXPECT_TRUE(IsRight(router_->Lookup(For(even_)), even_));
}

TEST_P(RouterTest, NeverMixesVersionsNorGoesBack) {
  Start(2, 1);
  std::jthread publisher([&] {
    for (uint64_t version = 2; version <= 30; ++version) {
      for (const auto& server : servers_) server->Serve(version);
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  });
  uint64_t highest = 0;
  EXPECT_TRUE(Eventually([&] {
    const absl::StatusOr<Reply> reply = router_->Lookup(For(both_));
    if (absl::IsUnavailable(reply.status()))
      return false;  // These servers keep no old version.
    EXPECT_TRUE(IsRight(reply, both_));
    EXPECT_GE(reply.value().version,
              std::exchange(highest, reply.value().version));
    return highest == 30;
  }));
  for (const auto& server : servers_) server->Serve(7);
  EXPECT_THAT(router_->Lookup(For(both_)),
              Fails(kUnavailable, "does not hold version 30"));
}

TEST(RouterConnect, SaysWhatIsWrong) {
  EXPECT_THAT(Router::Connect({}),
              Fails(kInvalidArgument, "at least one target"));
  EXPECT_THAT(Router::Connect({.targets = {"localhost"}}),
              Fails(kInvalidArgument, "HOST:PORT"));

  const TestServer first(0, 2);
  const TestServer stranger(1, 3);
  EXPECT_THAT(Router::Connect({.targets = {first.address()}}),
              Fails(kFailedPrecondition, "shard 1 of 2 is missing"));
  EXPECT_THAT(
      Router::Connect({.targets = {first.address(), stranger.address()}}),
      Fails(kFailedPrecondition, "the shard counts differ"));
}

TEST(RouterConnect, ResolvesNames) {
  const TestServer server(0, 1);
  const std::string port = server.address().substr(server.address().find(':'));
  const Ids ids = {3};
  EXPECT_TRUE(IsRight(Must(Router::Connect({.targets = {"localhost" + port}}))
                          ->Lookup(For(ids)),
                      ids));
}

}  // namespace
}  // namespace rowcall
