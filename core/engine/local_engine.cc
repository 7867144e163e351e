#include "core/engine/local_engine.h"

#include <algorithm>
#include <utility>

#include "core/base/status.h"
#include "core/lookup/choose_version.h"
#include "core/lookup/plan.h"

namespace rowcall {
namespace {

// Runs the Router's plan for a lookup, but answers every call from a snapshot
// in this process. It never changes, so any number of threads may use it.
class LocalEngine final : public Engine {
 public:
  LocalEngine(std::vector<std::shared_ptr<const Snapshot>> snapshots,
              const Limits& limits)
      : snapshots_(std::move(snapshots)), limits_(limits) {
    std::ranges::sort(snapshots_, {}, [](const auto& snapshot) {
      return snapshot->model->name;
    });
    for (const auto& snapshot : snapshots_)
      models_.push_back({.serving = snapshot->model});
  }

  absl::StatusOr<Reply> Lookup(const Request& request) override {
    if (request.stop.stop_requested())
      return Cancelled("the lookup was cancelled");
    if (request.timeout <= absl::ZeroDuration()) {
      return DeadlineExceeded("the lookup had no time left");
    }
    const Clock::time_point deadline = After(request.timeout);
    ASSIGN_OR_RETURN(const auto model, ChooseVersion(request, models_));
    const Snapshot& snapshot =
        **std::ranges::find(snapshots_, model, &Snapshot::model);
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
    ServerInfo server{.address = "embedded", .shard = 0, .ready = true};
    for (const auto& snapshot : snapshots_) {
      const ModelInfo& model =
          description.models.emplace_back(*snapshot->model);
      ModelStatus status{.name = model.name,
                         .serving = model.version,
                         .held = {model.version}};
      for (const auto& table : snapshot->tables)
        status.tables.push_back(table->holding());
      server.models.push_back(std::move(status));
    }
    description.servers.push_back(std::move(server));
    return description;
  }

 private:
  std::vector<std::shared_ptr<const Snapshot>> snapshots_;
  std::vector<ServedModel> models_;
  Limits limits_;
};

}  // namespace

std::unique_ptr<Engine> MakeEngine(
    std::vector<std::shared_ptr<const Snapshot>> snapshots,
    const Limits& limits) {
  return std::make_unique<LocalEngine>(std::move(snapshots), limits);
}

}  // namespace rowcall
