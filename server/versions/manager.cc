#include "server/versions/manager.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <optional>
#include <thread>
#include <tuple>
#include <utility>

#include "core/base/mutex.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "server/resources.h"
#include "server/versions/doorbell.h"
#include "server/versions/load_job.h"
#include "server/versions/policy.h"
#include "server/versions/poller.h"
#include "server/versions/resident_versions.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

using Kind = policy::Outcome::Kind;

constexpr auto kHungPoll = std::chrono::seconds(10);
constexpr auto kReaderPause = std::chrono::milliseconds(10);

// Apart from the tables, which follow from the snapshots.
bool SameStatus(const ModelStatus& a, const ModelStatus& b) {
  return std::tie(a.name, a.serving, a.next, a.loading, a.held, a.refused) ==
         std::tie(b.name, b.serving, b.next, b.loading, b.held, b.refused);
}

// One thread decides and publishes, and waits for nothing but its bell. The
// file system is left to the poller and the load jobs, and slow work on memory
// to a tidying thread.
class Manager final : public VersionManager {
 public:
  Manager(std::string directory, const Placement& placement,
          const VersionOptions& options, Catalog& catalog,
          std::shared_ptr<MemoryBudget> memory, std::shared_ptr<Disk> disk)
      : directory_(std::move(directory)),
        placement_(placement),
        poll_interval_(absl::ToChronoNanoseconds(options.poll_interval)),
        grace_period_(absl::ToChronoNanoseconds(options.grace_period)),
        catalog_(catalog),
        resident_(std::make_shared<ResidentVersions>(
            options.memory_limit, std::move(memory), std::move(disk))) {}

  ~Manager() override { Stop(); }

  void Start(Peers peers) override {
    const MutexLock lock(threads_mutex_);
    peers_ = std::move(peers);
    tidier_ = std::jthread(std::bind_front(&Manager::KeepTidy, this));
    decider_ = std::jthread(std::bind_front(&Manager::Run, this));
  }

  void Wake() override { bell_->Ring(); }

  void Stop() override {
    const MutexLock lock(threads_mutex_);
    decider_ = {};
    tidier_ = {};
  }

 private:
  void Run(const std::stop_token& stop) {
    poller_.emplace(directory_, poll_interval_, bell_);
    while (!stop.stop_requested()) {
      const Clock::time_point wake_at = Step();
      bell_->Wait(stop, std::min(wake_at, Clock::now() + kHungPoll / 2));
    }
    for (auto& [model, job] : jobs_) job.Cancel();
    jobs_.clear();
    for (auto& [version, pin] : pins_) poller_->Release(std::move(pin));
    poller_.reset();
  }

  // Returns when to step again if the bell stays silent.
  Clock::time_point Step() {
    const std::shared_ptr<const Listing> listing = poller_->listing();
    LogPollProblem(*listing);
    repository_id_ = listing->repository_id;
    // Before both, a restarted server would take itself for a new cluster.
    tried_peers_ = tried_peers_ || peers_.all_tried();
    if (repository_id_.empty() || !tried_peers_) {
      Publish();
      return Clock::now() + poll_interval_;
    }

    CollectLoads();
    policy::Decision decision =
        policy::Decide(state_, {Clock::now(), placement_, grace_period_,
                                listing->models, PeersOfThisCluster()});
    NoteSwitches(decision.state);
    state_ = std::move(decision.state);
    for (const policy::Action& action : decision.actions) Perform(action);
    if (Publish()) tidy_bell_.Ring();
    return decision.wake_at;
  }

  // The router checks this too, but only once it has this server's own report.
  std::vector<std::shared_ptr<const Report>> PeersOfThisCluster() const {
    auto reports = peers_.reports();
    std::erase_if(reports, [&](const auto& report) {
      return !report->placement ||
             report->placement->layout != placement_.layout ||
             (report->repository_id != repository_id_ &&
              !(report->repository_id.empty() && report->models.empty()));
    });
    return reports;
  }

  void Perform(const policy::Action& action) {
    const auto& [kind, model, version] = action;
    switch (kind) {
      case policy::Action::Kind::kLoad:
        StartLoad(model, version);
        break;
      case policy::Action::Kind::kCancel:
        jobs_.at(model).Cancel();
        break;
      case policy::Action::Kind::kFree:
        spdlog::debug("model {}: freeing version {}", Quote(model), version);
        resident_->Remove(model, version);
        poller_->Release(std::move(pins_.extract({model, version}).mapped()));
        break;
    }
  }

  void StartLoad(const std::string& model, uint64_t version) {
    spdlog::debug("model {}: loading version {}", Quote(model), version);
    const bool background =
        version != state_.models.at(model).serving &&
        std::ranges::any_of(state_.models, [](const auto& entry) {
          return entry.second.held.contains(entry.second.serving);
        });
    const int cpus = background ? cpus_ / 2 : cpus_;
    jobs_.try_emplace(
        model,
        LoadJob::Options{
            .path = {directory_, model},
            .repository_id = repository_id_,
            .version = version,
            .serving = state_.models.at(model).serving,
            .placement = placement_,
            .threads = std::max(cpus / static_cast<int>(jobs_.size() + 1), 1),
            .background = background},
        resident_, bell_);
  }

  void CollectLoads() {
    for (auto job = jobs_.begin(); job != jobs_.end();) {
      if (job->second.IsDone()) {
        Collect(job->first, job->second.TakeResult());
        job = jobs_.erase(job);
      } else {
        ++job;
      }
    }
  }

  void Collect(const std::string& name, LoadJob::Result result) {
    policy::ModelState& model = state_.models.at(name);
    const uint64_t version = model.loading;
    const Clock::time_point now = Clock::now();
    const auto before = model.failures.contains(version)
                            ? model.failures.at(version)
                            : policy::Failure();
    policy::RecordOutcome(result.outcome, now, grace_period_, model);

    if (result.outcome.kind == Kind::kLoaded) {
      spdlog::log(
          result.bytes >= kLargeLoadBytes || before.count > 0
              ? spdlog::level::info
              : spdlog::level::debug,
          "model {}: loaded version {}, {} in {:.2f} s", Quote(name), version,
          FormatBytes(result.bytes),
          std::chrono::duration<double>(now - model.loading_since).count());
      pins_[{name, version}] = std::move(result.version.pin);
      resident_->Add(std::move(result.version));
    } else if (result.outcome.kind != Kind::kCancelled) {
      const policy::Failure& failure = model.failures.at(version);
      if (failure.refused &&
          (!before.refused || failure.reason != before.reason)) {
        spdlog::warn("model {}: refused version {}: {}", Quote(name), version,
                     failure.reason);
      } else if (before.count == 0) {
        spdlog::info("model {}: version {} waits for room to be freed",
                     Quote(name), version);
      }
    }
  }

  void NoteSwitches(const policy::State& after) {
    for (const auto& [name, model] : after.models) {
      const auto before = state_.models.find(name);
      if (model.serving ==
          (before == state_.models.end() ? 0 : before->second.serving)) {
        continue;
      }
      poller_->SetServing(name, model.serving);
      if (model.serving == 0) {
        spdlog::info("model {}: dropped", Quote(name));
      } else {
        spdlog::info("model {}: serving version {}", Quote(name),
                     model.serving);
      }
    }
  }

  void LogPollProblem(const Listing& listing) {
    const auto since = poller_->polling_since();
    const absl::Status problem =
        since && Clock::now() - *since > kHungPoll
            ? Unavailable("the file system of {} does not answer",
                          Quote(directory_))
            : listing.problem;
    if (std::exchange(poll_problem_, problem) == problem) return;
    if (problem.ok()) {
      spdlog::info("the repository can be read");
    } else {
      spdlog::warn("waiting for the repository: {}", Message(problem));
    }
  }

  // Only on a change: a report wakes the peers, whose reports wake this server.
  bool Publish() {
    Catalog::Contents contents{.repository_id = repository_id_,
                               .ready = state_.ready,
                               .models = policy::Describe(state_),
                               .snapshots = resident_->Snapshots()};
    if (contents.repository_id == published_.repository_id &&
        contents.ready == published_.ready &&
        contents.snapshots == published_.snapshots &&
        std::ranges::equal(contents.models, published_.models, SameStatus)) {
      return false;
    }
    published_ = contents;
    for (const auto& snapshot : contents.snapshots) {
      const auto status = std::ranges::find(
          contents.models, snapshot->model->name, &ModelStatus::name);
      if (status->serving != snapshot->model->version) continue;
      for (const auto& table : snapshot->tables) {
        status->tables.push_back(table->holding());
      }
    }
    catalog_.Publish(std::move(contents));
    return true;
  }

  void KeepTidy(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const ResidentVersions::Tidied tidied = resident_->Tidy();
      if (tidied.replaced) bell_->Ring();
      if (!tidied.problem.ok()) {
        spdlog::warn("cannot absorb a delta yet: {}", Message(tidied.problem));
        tidy_bell_.Wait(stop, Clock::now() + kHungPoll);
      } else if (tidied.unfinished) {
        tidy_bell_.Wait(stop, Clock::now() + kReaderPause);
      } else {
        tidy_bell_.Wait(stop);
      }
    }
  }

  const std::string directory_;
  const Placement placement_;
  const Clock::duration poll_interval_;
  const Clock::duration grace_period_;
  const int cpus_ = WithinCgroups(MachineResources()).cpus;
  Catalog& catalog_;
  const std::shared_ptr<ResidentVersions> resident_;
  const std::shared_ptr<Doorbell> bell_ = std::make_shared<Doorbell>();
  Doorbell tidy_bell_;

  // The deciding thread's own.
  Peers peers_;
  bool tried_peers_ = false;
  std::optional<Poller> poller_;
  absl::Status poll_problem_;
  std::string repository_id_;
  policy::State state_;
  std::map<std::string, LoadJob> jobs_;
  std::map<std::pair<std::string, uint64_t>, std::shared_ptr<const void>> pins_;
  Catalog::Contents published_;

  Mutex threads_mutex_;
  std::jthread decider_ ABSL_GUARDED_BY(threads_mutex_);
  std::jthread tidier_ ABSL_GUARDED_BY(threads_mutex_);
};

}  // namespace

std::unique_ptr<VersionManager> VersionManager::Create(
    std::string directory, const Placement& placement,
    const VersionOptions& options, Catalog& catalog,
    std::shared_ptr<MemoryBudget> memory, std::shared_ptr<Disk> disk) {
  return std::make_unique<Manager>(std::move(directory), placement, options,
                                   catalog, std::move(memory), std::move(disk));
}

}  // namespace rowcall
