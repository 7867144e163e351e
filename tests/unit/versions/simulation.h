#ifndef ROWCALL_TESTS_UNIT_VERSIONS_SIMULATION_H_
#define ROWCALL_TESTS_UNIT_VERSIONS_SIMULATION_H_

#include <cstdint>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "server/versions/policy.h"

namespace rowcall {

// A cluster that serves one model by the real policy, on a made-up clock,
// network and disk. Its size and speeds follow from the seed. It throws
// std::runtime_error as soon as a promise is broken.
class Simulation {
 public:
  // In ticks of 250 ms.
  static constexpr int kReportLife = 12;
  static constexpr int kGrace = 20;
  static constexpr int kSlowestLoad = 16;

  // No server is up yet, and nothing is published.
  Simulation(uint32_t seed, int min_replicas);

  int Random(int low, int high);  // Both included.
  int servers() const { return static_cast<int>(servers_.size()); }
  int AnyServer() { return Random(0, servers() - 1); }

  uint64_t Publish();
  // No server of one shard can ever load it.
  uint64_t PublishCorrupt();
  // Its files reach one server only after a while.
  uint64_t PublishLate();

  void Start(int server);
  // Peers may take until its reports expire to notice.
  void Kill(int server);
  bool IsUp(int server) const { return servers_[server].up; }
  // Cuts some links, in one direction or both, for a while.
  void Partition();
  void HangMount(int server, int ticks);

  // From now on, every shard must always be able to answer a request.
  void RequireAvailability() { must_be_available_ = true; }

  void Tick();
  bool AllReady() const;
  uint64_t HighestServing() const;
  // Runs until each server is ready and holds and serves just `version`.
  void AwaitSettled(uint64_t version);
  void Require(bool condition, const std::string& promise) const;

 private:
  // What one server has heard from another.
  struct Link {
    std::shared_ptr<const Report> report;
    int heard_at = 0;
    int due_at = 0;
    int cut_until = 0;
  };

  struct Server {
    int shard = 0;
    bool up = false;
    int killed_at = -kReportLife - 1;
    int mount_hangs_until = 0;
    std::map<uint64_t, int> unreadable_until;
    std::vector<Link> links;

    policy::State state;
    std::map<std::string, VersionList> listing;
    std::shared_ptr<const Report> report;
    int load_ends_at = 0;
    policy::Outcome::Kind load_outcome{};
    bool woken = false;
    policy::Time wake_at;
  };

  policy::Time Now() const;
  static const policy::ModelState& ModelOf(const Server& server);
  bool ShardHolds(int shard, uint64_t version) const;
  void Listen(int server);
  void UseDisk(Server& server);
  void Decide(Server& server);
  void StartLoad(Server& server, uint64_t version);
  void CheckSwitch(uint64_t version) const;

  const uint32_t seed_;
  std::mt19937 random_;
  int shards_;
  int longest_lag_;
  int slowest_load_;
  size_t most_versions_;  // That fit in a server's memory.
  std::vector<Server> servers_;
  std::vector<uint64_t> published_;
  std::vector<uint64_t> corrupt_;
  uint64_t highest_served_ = 0;
  bool must_be_available_ = false;
  int tick_ = 0;
};

}  // namespace rowcall

#endif  // ROWCALL_TESTS_UNIT_VERSIONS_SIMULATION_H_
