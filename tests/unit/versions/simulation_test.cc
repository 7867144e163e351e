// Drives the policy through thousands of seeded schedules.

#include "tests/unit/versions/simulation.h"

#include <functional>

#include "gtest/gtest.h"

namespace rowcall {
namespace {

constexpr uint32_t kSeeds = 1000;  // For each test.
constexpr int kGraceTicks = Simulation::kGrace;

void ForEachSeed(int min_replicas,
                 const std::function<void(Simulation&)>& schedule) {
  for (uint32_t seed = 0; seed < kSeeds; ++seed) {
    Simulation cluster(seed, min_replicas);
    schedule(cluster);
  }
}

void Wait(Simulation& cluster, int ticks) {
  for (int i = 0; i < ticks; ++i) cluster.Tick();
}

void StartAll(Simulation& cluster) {
  for (int server = 0; server < cluster.servers(); ++server) {
    if (cluster.IsUp(server)) continue;
    cluster.Start(server);
    Wait(cluster, cluster.Random(0, 4));
  }
}

void StartServing(Simulation& cluster) {
  const uint64_t version = cluster.Publish();
  StartAll(cluster);
  cluster.AwaitSettled(version);
  Wait(cluster, Simulation::kReportLife);
}

void PublishAnything(Simulation& cluster) {
  const int kind = cluster.Random(0, 4);
  if (kind == 0) {
    cluster.PublishCorrupt();
  } else if (kind == 1) {
    cluster.PublishLate();
  } else {
    cluster.Publish();
  }
}

// Ends with a good version, perhaps behind a bad one.
void Finish(Simulation& cluster) {
  const uint64_t good =
      cluster.Random(0, 1) == 0 ? cluster.Publish() : cluster.PublishLate();
  if (cluster.Random(0, 1) == 0) cluster.PublishCorrupt();
  StartAll(cluster);
  cluster.AwaitSettled(good);
}

// Restarts a server whenever all are ready, with `work` at each tick.
void RollOver(Simulation& cluster, const std::function<void()>& work) {
  for (int restarts = 0; restarts < 4; ++restarts) {
    const int server = cluster.AnyServer();
    cluster.Kill(server);
    const int downtime = cluster.Random(0, kGraceTicks);
    for (int ticks = 0; !cluster.AllReady(); ++ticks) {
      cluster.Require(ticks < 50 * kGraceTicks,
                      "a restarted server never is ready");
      if (ticks == downtime) cluster.Start(server);
      work();
      cluster.Tick();
    }
  }
}

TEST(Simulation, ColdStartServesTheNewestGoodVersion) {
  ForEachSeed(1, [](Simulation& cluster) {
    for (int i = cluster.Random(0, 5); i > 0; --i) PublishAnything(cluster);
    Finish(cluster);
  });
}

TEST(Simulation, CorruptVersionIsSkippedWhileTheOldOneServes) {
  ForEachSeed(1, [](Simulation& cluster) {
    StartServing(cluster);
    cluster.RequireAvailability();
    cluster.PublishCorrupt();
    Wait(cluster, cluster.Random(0, 4 * kGraceTicks));
    cluster.Require(cluster.HighestServing() == 1, "version 1 is given up");
    Finish(cluster);
  });
}

TEST(Simulation, RollingRestartsFailNoRequest) {
  ForEachSeed(2, [](Simulation& cluster) {
    StartServing(cluster);
    cluster.RequireAvailability();
    RollOver(cluster, [&] {
      if (cluster.Random(0, kGraceTicks) == 0) PublishAnything(cluster);
    });
    Finish(cluster);
  });
}

TEST(Simulation, PublishingFasterThanLoadingStillMakesProgress) {
  ForEachSeed(1, [](Simulation& cluster) {
    StartServing(cluster);
    cluster.RequireAvailability();
    for (int ticks = 0, switches = 0; switches < 5; ++ticks) {
      cluster.Require(ticks < 25 * kGraceTicks,
                      "no candidate is ever finished");
      const uint64_t before = cluster.HighestServing();
      cluster.Publish();
      cluster.Tick();
      switches += cluster.HighestServing() > before ? 1 : 0;
    }
    Finish(cluster);
  });
}

TEST(Simulation, RestartedServerCatchesUpWithFastPublishing) {
  ForEachSeed(2, [](Simulation& cluster) {
    StartServing(cluster);
    cluster.RequireAvailability();
    RollOver(cluster, [&] { cluster.Publish(); });
    Finish(cluster);
  });
}

TEST(Simulation, RecoversFromPartitionsCrashesAndHungMounts) {
  ForEachSeed(1, [](Simulation& cluster) {
    StartServing(cluster);
    for (int faults = 0; faults < 25; ++faults) {
      const int server = cluster.AnyServer();
      const int fault = cluster.Random(0, 7);
      if (fault == 0) {
        cluster.Partition();
      } else if (fault == 1) {
        cluster.HangMount(server, cluster.Random(1, 3 * kGraceTicks));
      } else if (fault > 4) {
        PublishAnything(cluster);
      } else if (cluster.IsUp(server)) {
        cluster.Kill(server);
      } else {
        cluster.Start(server);
      }
      Wait(cluster, cluster.Random(0, kGraceTicks));
    }
    Finish(cluster);
  });
}

}  // namespace
}  // namespace rowcall
