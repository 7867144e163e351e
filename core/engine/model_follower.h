#ifndef ROWCALL_CORE_ENGINE_MODEL_FOLLOWER_H_
#define ROWCALL_CORE_ENGINE_MODEL_FOLLOWER_H_

#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <stop_token>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "core/base/clock.h"
#include "core/engine/local_engine.h"
#include "core/repository/loader.h"
#include "core/repository/repository.h"

namespace rowcall {

// Keeps the newest sound version of one model mapped, and the versions that it
// replaced for their grace period. A server's VersionManager also votes with
// its peers and budgets memory, neither of which a mapped replica needs. For
// one thread.
class ModelFollower {
 public:
  ModelFollower(ModelPath path, absl::Duration grace_period)
      : path_(std::move(path)), grace_period_(grace_period) {}

  // Returns whether a mapped file has been written to. Lookups then fail until
  // Poll() has loaded a sound version.
  bool CheckFiles();

  // Looks at the model's folder once, and loads what is new. An error says why
  // a newer version is not held; held() stays usable.
  absl::Status Poll(const std::stop_token& stop);

  // It has no snapshots if no version has loaded, or the model was dropped.
  HeldModel held() const;

 private:
  struct Refusal {
    absl::Status why;
    Clock::time_point retry;
  };

  void ForgetExpired();
  // When its manifest was written; an error gives the earliest time.
  std::filesystem::file_time_type WrittenAt(uint64_t version) const;
  absl::Status Load(uint64_t version, const std::stop_token& stop);

  ModelPath path_;
  absl::Duration grace_period_;
  std::vector<LoadedVersion> versions_;      // Ascending.
  std::deque<Clock::time_point> expiries_;   // Of all of those but the last.
  std::filesystem::file_time_type written_;  // Of the last.
  std::map<uint64_t, Refusal> refused_;
  absl::Status damage_;  // Of a mapped file.
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_ENGINE_MODEL_FOLLOWER_H_
