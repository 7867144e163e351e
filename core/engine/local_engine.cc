#include "core/engine/local_engine.h"

#include <algorithm>
#include <utility>

#include "core/base/status.h"
#include "core/lookup/choose_version.h"
#include "core/lookup/plan.h"

namespace rowcall {
namespace {

const std::string& NameOfHeld(const HeldModel& model) {
  return model.snapshots.back()->model->name;
}

// Runs the Router's plan for a lookup, but answers every call from a snapshot
// in this process. It never changes, so any number of threads may use it.
class LocalEngine final : public Engine {
 public:
  LocalEngine(std::vector<HeldModel> held, const Limits& limits,
              std::string problem)
      : held_(std::move(held)), limits_(limits), problem_(std::move(problem)) {
    std::ranges::sort(held_, {}, NameOfHeld);
    for (const HeldModel& model : held_) {
      ServedModel& served = models_.emplace_back(
          ServedModel{.serving = model.snapshots.back()->model});
      for (const auto& snapshot : model.snapshots) {
        if (snapshot->model != served.serving)
          served.older.push_back(snapshot->model);
      }
    }
  }

  absl::StatusOr<Reply> Lookup(const Request& request) override {
    if (request.stop.stop_requested())
      return Cancelled("the lookup was cancelled");
    if (request.timeout <= absl::ZeroDuration()) {
      return DeadlineExceeded("the lookup had no time left");
    }
    const Clock::time_point deadline = After(request.timeout);
    ASSIGN_OR_RETURN(const auto model, ChooseVersion(request, models_));
    const HeldModel& held = *std::ranges::find(held_, model->name, NameOfHeld);
    RETURN_IF_ERROR(held.failure);
    const Snapshot& snapshot =
        **std::ranges::find(held.snapshots, model, &Snapshot::model);
    ASSIGN_OR_RETURN(Plan plan,
                     Plan::Create(request, *model, {.limits = limits_}));
    for (ShardCall& call : plan.calls()) {
      plan.AnswerLocally(call, snapshot, deadline);
    }
    return plan.Merge(deadline);
  }

  void LookupAsync(Request request, Callback done) override {
    done(Lookup(request));
  }

  absl::StatusOr<Description> Describe() override {
    Description description{.limits = limits_};
    ServerInfo server{
        .address = "embedded", .shard = 0, .ready = true, .problem = problem_};
    for (const HeldModel& held : held_) {
      const Snapshot& serving = *held.snapshots.back();
      const ModelInfo& model = description.models.emplace_back(*serving.model);
      ModelStatus status{.name = model.name,
                         .serving = model.version,
                         .refused = held.refused};
      for (const auto& snapshot : held.snapshots)
        status.held.push_back(snapshot->model->version);
      for (const auto& table : serving.tables)
        status.tables.push_back(table->holding());
      server.models.push_back(std::move(status));
    }
    description.servers.push_back(std::move(server));
    return description;
  }

 private:
  std::vector<HeldModel> held_;
  std::vector<ServedModel> models_;
  Limits limits_;
  std::string problem_;
};

}  // namespace

std::unique_ptr<Engine> MakeEngine(std::vector<HeldModel> models,
                                   const Limits& limits, std::string problem) {
  return std::make_unique<LocalEngine>(std::move(models), limits,
                                       std::move(problem));
}

std::unique_ptr<Engine> MakeEngine(
    std::vector<std::shared_ptr<const Snapshot>> snapshots,
    const Limits& limits) {
  std::vector<HeldModel> models;
  models.reserve(snapshots.size());
  for (auto& snapshot : snapshots)
    models.push_back({.snapshots = {std::move(snapshot)}});
  return MakeEngine(std::move(models), limits, "");
}

}  // namespace rowcall
