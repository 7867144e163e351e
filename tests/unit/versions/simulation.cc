#include "tests/unit/versions/simulation.h"

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <utility>

#include "fmt/core.h"

namespace rowcall {
namespace {

using Kind = policy::Outcome::Kind;

constexpr policy::Duration kTick = std::chrono::milliseconds(250);
constexpr int kNever = std::numeric_limits<int>::max();
constexpr char kModel[] = "m";

bool SameReport(const Report& a, const Report& b) {
  return a.ready == b.ready &&
         std::ranges::equal(a.models, b.models, [](auto& x, auto& y) {
           return x.serving == y.serving && x.next == y.next &&
                  x.held == y.held && x.refused == y.refused;
         });
}

}  // namespace

Simulation::Simulation(uint32_t seed, int min_replicas)
    : seed_(seed),
      random_(seed),
      shards_(Random(1, 3)),
      longest_lag_(Random(1, kGrace / 2 - 1)),
      slowest_load_(Random(1, kSlowestLoad)),
      most_versions_(Random(0, 2) == 0 ? 2 : 100),
      servers_(shards_ * Random(min_replicas, 3)) {
  for (int i = 0; i < servers(); ++i) {
    servers_[i].shard = i % shards_;
    servers_[i].links.resize(servers());
  }
}

// Unlike the standard distributions, the same with every library.
int Simulation::Random(int low, int high) {
  return low + static_cast<int>(random_() % (high - low + 1));
}

policy::Time Simulation::Now() const { return policy::Time() + tick_ * kTick; }

const policy::ModelState& Simulation::ModelOf(const Server& server) {
  static const policy::ModelState kNothing;
  return server.state.models.empty() ? kNothing
                                     : server.state.models.begin()->second;
}

void Simulation::Require(bool condition, const std::string& promise) const {
  if (condition) return;
  std::string text = fmt::format("seed {}, tick {}: {}", seed_, tick_, promise);
  for (const Server& server : servers_) {
    const policy::ModelState& model = ModelOf(server);
    text += fmt::format("\nshard {} up {} ready {} serving {} next {} load {}",
                        server.shard, server.up, server.state.ready,
                        model.serving, model.next, model.loading);
    for (const auto& entry : model.held) {
      text += fmt::format(" holds {}", entry.first);
    }
    for (const auto& entry : model.failures) {
      text += fmt::format(" failed {}", entry.first);
    }
  }
  throw std::runtime_error(text);
}

uint64_t Simulation::Publish() {
  return published_.emplace_back(published_.size() + 1);
}

uint64_t Simulation::PublishCorrupt() {
  const uint64_t version = corrupt_.emplace_back(Publish());
  const int shard = Random(0, shards_ - 1);
  for (Server& server : servers_) {
    if (server.shard == shard) server.unreadable_until[version] = kNever;
  }
  return version;
}

uint64_t Simulation::PublishLate() {
  const uint64_t version = Publish();
  const int until = tick_ + Random(1, 3 * kGrace);
  servers_[AnyServer()].unreadable_until[version] = until;
  return version;
}

void Simulation::Start(int server) {
  Server& started = servers_[server];
  started.up = started.woken = true;
  started.report = std::make_shared<Report>(
      Report{.placement = Placement{{.shards = shards_}, started.shard}});
  // It tries every peer before it decides. They find it in their own time.
  for (Link& link : started.links) link = {.cut_until = link.cut_until};
}

void Simulation::Kill(int server) {
  Server& killed = servers_[server];
  killed.up = false;
  killed.killed_at = tick_;
  killed.state = {};
  killed.listing = {};
  if (Random(0, 1) == 0) return;
  for (Server& peer : servers_) {
    peer.links[server].report = nullptr;
    peer.woken = true;
  }
}

void Simulation::Partition() {
  const int until = tick_ + Random(1, 4 * kGrace);
  const int side = Random(0, (1 << servers()) - 1);
  const bool both_ways = Random(0, 3) != 0;
  for (int i = 0; i < servers(); ++i) {
    for (int j = 0; j < servers(); ++j) {
      if ((side >> i & 1) <= (side >> j & 1)) continue;
      servers_[i].links[j].cut_until = until;
      if (both_ways) servers_[j].links[i].cut_until = until;
    }
  }
}

void Simulation::HangMount(int server, int ticks) {
  servers_[server].mount_hangs_until = tick_ + ticks;
}

void Simulation::Listen(int server) {
  Server& hearer = servers_[server];
  for (int peer = 0; peer < servers(); ++peer) {
    Link& link = hearer.links[peer];
    const Report* const before = link.report.get();
    if (peer != server && servers_[peer].up && tick_ >= link.cut_until &&
        tick_ >= link.due_at) {
      link.report = servers_[peer].report;
      link.heard_at = tick_;
      link.due_at = tick_ + Random(1, longest_lag_);
    } else if (tick_ - link.heard_at >= kReportLife) {
      link.report = nullptr;
    }
    hearer.woken |= link.report.get() != before;
  }
}

void Simulation::UseDisk(Server& server) {
  if (tick_ < server.mount_hangs_until) return;
  std::vector<uint64_t>& listed = server.listing[kModel].versions;
  if (listed.size() != published_.size() && (listed.empty() || Random(0, 1))) {
    listed = published_;
    server.woken = true;
  }
  if (ModelOf(server).loading != 0 && tick_ >= server.load_ends_at) {
    policy::RecordOutcome({server.load_outcome, "a fault"}, Now(),
                          kGrace * kTick, server.state.models[kModel]);
    server.woken = true;
  }
}

void Simulation::StartLoad(Server& server, uint64_t version) {
  server.load_ends_at = tick_ + Random(1, slowest_load_);
  server.load_outcome =
      tick_ < server.unreadable_until[version] ? Kind::kFailed : Kind::kLoaded;
  if (ModelOf(server).held.size() >= most_versions_) {
    server.load_ends_at = tick_;
    server.load_outcome = Kind::kCrowded;
  }
}

bool Simulation::ShardHolds(int shard, uint64_t version) const {
  return std::ranges::any_of(servers_, [&](const Server& server) {
    return server.shard == shard && ModelOf(server).held.contains(version);
  });
}

void Simulation::CheckSwitch(uint64_t version) const {
  Require(std::ranges::count(corrupt_, version) == 0,
          "a corrupt version is served");
  for (int shard = 0; shard < shards_; ++shard) {
    const bool just_died = std::ranges::any_of(servers_, [&](auto& server) {
      return server.shard == shard && tick_ - server.killed_at <= kReportLife;
    });
    Require(just_died || ShardHolds(shard, version),
            "a version is served before every shard holds it");
  }
}

void Simulation::Decide(Server& server) {
  std::vector<std::shared_ptr<const Report>> peers;
  for (const Link& link : server.links) {
    if (link.report) peers.push_back(link.report);
  }
  const uint64_t before = ModelOf(server).serving;
  policy::Decision decision = policy::Decide(
      std::move(server.state), {Now(), *server.report->placement,
                                kGrace * kTick, server.listing, peers});
  server.state = std::move(decision.state);
  server.wake_at = decision.wake_at;
  server.woken = false;

  const uint64_t serving = ModelOf(server).serving;
  Require(serving >= before, "a server goes back a version");
  if (serving > highest_served_) {
    CheckSwitch(serving);
    highest_served_ = serving;
  }
  for (const policy::Action& action : decision.actions) {
    if (action.kind == policy::Action::Kind::kLoad) {
      StartLoad(server, action.version);
    } else if (action.kind == policy::Action::Kind::kCancel && Random(0, 3)) {
      server.load_ends_at = tick_;
      server.load_outcome = Kind::kCancelled;
    }
  }
  Report report{.placement = server.report->placement,
                .ready = server.state.ready,
                .models = policy::Describe(server.state)};
  if (!SameReport(report, *server.report)) {
    server.report = std::make_shared<Report>(std::move(report));
  }
}

void Simulation::Tick() {
  ++tick_;
  for (int i = 0; i < servers(); ++i) {
    Server& server = servers_[i];
    if (!server.up) continue;
    Listen(i);
    UseDisk(server);
    if (!server.listing.empty() && (server.woken || Now() >= server.wake_at)) {
      Decide(server);
    }
  }
  // A router that has missed refreshes, and so reads the highest.
  for (int shard = 0; must_be_available_ && shard < shards_; ++shard) {
    Require(ShardHolds(shard, HighestServing()), "a request fails");
  }
}

bool Simulation::AllReady() const {
  return std::ranges::all_of(
      servers_, [](const Server& server) { return server.state.ready; });
}

uint64_t Simulation::HighestServing() const {
  uint64_t highest = 0;
  for (const Server& server : servers_) {
    highest = std::max(highest, ModelOf(server).serving);
  }
  return highest;
}

void Simulation::AwaitSettled(uint64_t version) {
  const auto settled = [&](const Server& server) {
    const policy::ModelState& model = ModelOf(server);
    return server.state.ready && model.serving == version && model.next == 0 &&
           model.held.size() == 1;
  };
  for (int ticks = 0; !std::ranges::all_of(servers_, settled); ++ticks) {
    Require(ticks < 100 * kGrace, "the newest good version is never served");
    Tick();
  }
}

}  // namespace rowcall
