// Engine::Follow(), from rowcall/engine.h.

#include <chrono>
#include <condition_variable>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "core/base/mutex.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/engine/load_models.h"
#include "core/engine/local_engine.h"
#include "core/engine/model_follower.h"
#include "core/repository/model_folder.h"
#include "rowcall/engine.h"

namespace rowcall {
namespace {

constexpr std::chrono::milliseconds kPollInterval{100};

// Passes each call to an Engine that never changes, and has a thread replace
// that as the repository does. A lookup keeps the one that it began with, so it
// reads one version, and its rows stay mapped.
class FollowingEngine final : public Engine {
 public:
  FollowingEngine(std::string directory, FollowOptions options)
      : directory_(std::move(directory)), options_(std::move(options)) {}

  // Fails unless some model can be served.
  absl::Status Start() {
    const absl::Status status = Poll({});
    if (!current()->Describe()->models.empty()) {
      thread_ = std::jthread(std::bind_front(&FollowingEngine::Run, this));
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(status);
    return options_.model.empty() ? NoModels(directory_)
                                  : NoSuchModel({directory_, options_.model});
  }

  absl::StatusOr<Reply> Lookup(const Request& request) override {
    return current()->Lookup(request);
  }
  void LookupAsync(Request request, Callback done) override {
    done(Lookup(request));
  }
  absl::StatusOr<Description> Describe() override {
    return current()->Describe();
  }

 private:
  std::shared_ptr<Engine> current() {
    const MutexLock lock(mutex_);
    return current_;
  }

  void Run(const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any stopped;
    while (!stopped.wait_for(lock, stop, kPollInterval,
                             [&] { return stop.stop_requested(); })) {
      Poll(stop).IgnoreError();  // Describe() has the problem.
    }
  }

  absl::Status FindModels() {
    ASSIGN_OR_RETURN(const std::string id, ReadRepositoryId(directory_));
    // A repository that was made anew counts its versions from 1 again.
    if (std::exchange(repository_id_, id) != id) followers_.clear();
    std::vector<std::string> names = {options_.model};
    if (options_.model.empty()) {
      ASSIGN_OR_RETURN(names, ListModels(directory_));
    }
    for (const std::string& name : names) {
      followers_.try_emplace(name, ModelPath{directory_, name},
                             options_.grace_period);
    }
    return absl::OkStatus();
  }

  absl::Status Poll(const std::stop_token& stop) {
    for (auto& [name, follower] : followers_) {
      // Lookups must not go on reading such a file while a version loads.
      if (follower.CheckFiles()) Switch(absl::OkStatus());
    }
    absl::Status status = FindModels();
    for (auto& [name, follower] : followers_) {
      status.Update(Annotate(follower.Poll(stop), "model " + Quote(name)));
    }
    Switch(status);
    return status;
  }

  void Switch(const absl::Status& problem) {
    std::vector<HeldModel> models;
    for (const auto& [name, follower] : followers_) {
      HeldModel held = follower.held();
      if (!held.snapshots.empty()) models.push_back(std::move(held));
    }
    std::shared_ptr<Engine> next = MakeEngine(
        std::move(models), options_.limits, std::string(Message(problem)));
    const MutexLock lock(mutex_);
    current_.swap(next);  // The old one is freed after the lock.
  }

  const std::string directory_;
  const FollowOptions options_;
  // Only the polling thread uses these two.
  std::string repository_id_;
  std::map<std::string, ModelFollower> followers_;

  Mutex mutex_;
  std::shared_ptr<Engine> current_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> Engine::Follow(
    const std::string& directory, const FollowOptions& options) {
  // The host may change its working directory later.
  std::error_code error;
  auto engine = std::make_unique<FollowingEngine>(
      std::filesystem::absolute(directory, error), options);
  if (error)
    return InvalidArgument("{}: {}", Quote(directory), error.message());
  RETURN_IF_ERROR(engine->Start());
  return engine;
}

}  // namespace rowcall
