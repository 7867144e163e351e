#include "core/table/catalog.h"

#include <random>
#include <utility>

#include "fmt/core.h"

namespace rowcall {

Catalog::Catalog(std::optional<Placement> placement) {
  std::random_device random;
  report_ = std::make_shared<Report>(
      Report{.server_id = fmt::format("{:08x}{:08x}", random(), random()),
             .placement = placement});
}

void Catalog::Publish(Contents contents) {
  {
    const MutexLock lock(mutex_);
    auto report = std::make_shared<Report>(*report_);
    report->repository_id = std::move(contents.repository_id);
    report->ready = contents.ready;
    report->models = std::move(contents.models);
    report->versions.clear();
    for (const auto& snapshot : contents.snapshots) {
      report->versions.push_back(snapshot->model);
    }
    report_ = std::move(report);
    snapshots_.swap(contents.snapshots);  // The old ones go outside the lock.
  }
  Notify();
}

void Catalog::StartDraining() {
  {
    const MutexLock lock(mutex_);
    auto report = std::make_shared<Report>(*report_);
    report->draining = true;
    report_ = std::move(report);
  }
  Notify();
}

std::shared_ptr<const Snapshot> Catalog::Find(std::string_view model,
                                              uint64_t version) const {
  const MutexLock lock(mutex_);
  for (const auto& snapshot : snapshots_) {
    if (snapshot->model->version == version && snapshot->model->name == model) {
      return snapshot;
    }
  }
  return nullptr;
}

std::shared_ptr<const Report> Catalog::report() const {
  const MutexLock lock(mutex_);
  return report_;
}

std::shared_ptr<void> Catalog::Subscribe(std::function<void()> listener) {
  std::shared_ptr<std::function<void()>> handle(
      new std::function(std::move(listener)),
      [this](const std::function<void()>* ended) {
        const MutexLock lock(listeners_mutex_);
        std::erase(listeners_, ended);
        delete ended;
      });
  const MutexLock lock(listeners_mutex_);
  listeners_.push_back(handle.get());
  return handle;
}

void Catalog::Notify() {
  const MutexLock lock(listeners_mutex_);
  for (const auto* listener : listeners_) (*listener)();
}

}  // namespace rowcall
