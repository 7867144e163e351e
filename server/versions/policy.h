// The rules by which the servers of a cluster move from version to version
// together, with no leader. docs/reference/versions.md explains them. Nothing
// here reads a clock, a file or a socket, so a simulation can drive it.

#ifndef ROWCALL_SERVER_VERSIONS_POLICY_H_
#define ROWCALL_SERVER_VERSIONS_POLICY_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/partition/partition.h"
#include "core/repository/repository.h"
#include "core/table/catalog.h"
#include "rowcall/description.h"

namespace rowcall::policy {

using Time = std::chrono::steady_clock::time_point;
using Duration = std::chrono::steady_clock::duration;

// Why a version could not be loaded, and when to try again.
struct Failure {
  std::string reason;
  bool refused = false;  // Whether the other servers are told.
  int count = 0;
  Time first;
  Time last;
  Duration pause{};
};

// Where one server stands with one model. Version 0 means none.
struct ModelState {
  uint64_t serving = 0;
  uint64_t next = 0;
  uint64_t loading = 0;
  Time loading_since;
  uint64_t dropped_at = 0;  // No lower version will be served again.
  // The versions in memory. Each that is neither `serving` nor `next` has the
  // time at which to free it.
  std::map<uint64_t, std::optional<Time>> held;
  std::map<uint64_t, Failure> failures;
  std::optional<Time> ready_at;  // Set while `serving` is held.
};

struct State {
  std::map<std::string, ModelState> models;
  bool ready = false;
  bool has_been_ready = false;
};

// What a server knows of the world, once it has read the repository and tried
// to reach each peer.
struct Observation {
  Time now;
  Placement placement;
  Duration grace_period;
  const std::map<std::string, VersionList>& repository;
  std::span<const std::shared_ptr<const Report>> peers;  // Reachable ones.
};

struct Action {
  enum class Kind : uint8_t {
    kLoad,    // Start loading, and call RecordOutcome() at the end.
    kCancel,  // Stop that load. Repeated until the load has ended.
    kFree,
  };

  Kind kind;
  std::string model;
  uint64_t version;
};

struct Decision {
  State state;  // As it is once the actions have been started.
  std::vector<Action> actions;
  Time wake_at = Time::max();  // When to decide again if nothing happens.
};

// A pure function. Call it again whenever the observation changes, and at
// `wake_at`.
Decision Decide(State state, const Observation& seen);

// How a load ended.
struct Outcome {
  enum class Kind : uint8_t {
    kLoaded,
    kCancelled,
    kFailed,
    kCrowded,  // It may fit once other versions are freed.
  };

  Kind kind = Kind::kLoaded;
  std::string reason;
};

void RecordOutcome(const Outcome& outcome, Time now, Duration grace_period,
                   ModelState& model);

// The statuses to report to peers and routers, without their tables.
std::vector<ModelStatus> Describe(const State& state);

}  // namespace rowcall::policy

#endif  // ROWCALL_SERVER_VERSIONS_POLICY_H_
