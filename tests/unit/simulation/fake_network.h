// Real shard sessions behind a transport that has no sockets.

#ifndef ROWCALL_TESTS_UNIT_SIMULATION_FAKE_NETWORK_H_
#define ROWCALL_TESTS_UNIT_SIMULATION_FAKE_NETWORK_H_

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "net/transport/transport.h"
#include "server/shard/shard_session.h"
#include "tests/unit/simulation/world.h"

namespace rowcall::simulation {

inline constexpr int64_t kRows = 1000;
inline constexpr int64_t kWidth = 256;
inline constexpr std::chrono::microseconds kUsualLatency{200};

// What the table "t" holds. No two versions share a value.
inline float ValueOf(uint64_t version, int64_t row, int64_t column) {
  return static_cast<float>((version * kRows + row) * kWidth + column);
}

class Connection;

// One shard's server, with the faults that a real one can have.
class FakeServer final : private ServiceObserver {
 public:
  FakeServer(World& world, Placement placement, int64_t max_calls);

  // The three steps of a version's life.
  void Load(uint64_t version);
  void Serve(uint64_t version);
  void FreeBelow(uint64_t version);

  void BreakConnections();
  // Refuses connections for that long, then comes back with a new identity.
  void Restart(Clock::duration downtime);
  // Does nothing at all for that long, with its connections open.
  void Freeze(Clock::duration time);

  Catalog& catalog() { return *catalog_; }
  int64_t memory_used() const { return budget_.used(); }

  Clock::duration latency = kUsualLatency;  // At most.

 private:
  friend class Connection;

  void Announce();

  void OnLookup(const Request&, const absl::StatusOr<Reply>&,
                std::chrono::nanoseconds) override {}
  void OnShardCall(absl::StatusCode, std::chrono::nanoseconds) override {}
  void OnShardQuery(const ModelInfo&, const TableInfo&, int64_t,
                    int64_t) override {}
  void OnRouterStreams(std::string_view, int) override {}
  void OnShed() override {}

  World& world_;
  const Placement placement_;
  MemoryBudget budget_;
  MemoryAccount messages_{budget_};
  Admission admission_;
  std::unique_ptr<Catalog> catalog_;
  std::set<uint64_t> held_ = {1};
  uint64_t serving_ = 1;
  Clock::time_point down_until_;
  Clock::time_point frozen_until_;
  std::vector<std::shared_ptr<Connection>> connections_;
};

using Servers = std::map<std::string, FakeServer>;  // By address.

class FakeTransport final : public Transport {
 public:
  FakeTransport(World& world, Servers& servers)
      : world_(world), servers_(servers) {}

  Stream* Open(const Endpoint& endpoint, Stream::Listener& listener) override;
  bool Wait(Clock::duration patience) override;
  void Dispatch() override;

  // Plays the lane's own thread: has `poll` called for each event, and when the
  // patience of its last Wait() runs out.
  void PollWith(std::function<void()> poll);

  // Plays a blocking caller: within `call`, Wait() lets the world go on.
  void Block(const std::function<void()>& call);

  void Post(std::function<void()> event);

 private:
  void WakeIn(Clock::duration delay);

  World& world_;
  Servers& servers_;
  std::vector<std::shared_ptr<Connection>> streams_;
  std::deque<std::function<void()>> events_;
  std::function<void()> poll_;
  Clock::duration patience_{};
  Clock::time_point waited_;
  int waits_now_ = 0;    // Since time last moved.
  uint64_t alarms_ = 0;  // Only the last one counts.
  bool blocking_ = false;
};

}  // namespace rowcall::simulation

#endif  // ROWCALL_TESTS_UNIT_SIMULATION_FAKE_NETWORK_H_
