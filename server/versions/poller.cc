#include "server/versions/poller.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/base/mutex.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall {
namespace {

// Of each model. It bounds the cost of a poll, and the refusals in a report.
constexpr size_t kMostCandidates = 100;

absl::Status Poll(const std::string& directory,
                  std::map<std::string, uint64_t>& serving, Listing& listing) {
  absl::Status status;
  std::string id = listing.repository_id;
  if (id.empty()) {
    ASSIGN_OR_RETURN(id, ReadRepositoryId(directory));
  } else {
    status = CheckRepositoryId(directory, id);
  }
  const bool same_repository = status.ok();

  ASSIGN_OR_RETURN(const auto names, ListModels(directory));
  listing.repository_id = id;
  std::erase_if(listing.models, [&](const auto& entry) {
    return !std::ranges::binary_search(names, entry.first);
  });
  for (const std::string& name : names) {
    auto list = ListVersions({directory, name}, serving[name], kMostCandidates);
    status.Update(list.status());
    if (!list.ok()) continue;
    // Another repository's versions are listed so that they get refused, with a
    // reason that publishers see. It must not end this one's models.
    if (!same_repository) list->dropped_at = 0;
    listing.models[name] = *std::move(list);
  }
  return status;
}

bool Same(const Listing& a, const Listing& b) {
  return a.repository_id == b.repository_id && a.problem == b.problem &&
         std::ranges::equal(a.models, b.models, [](auto& x, auto& y) {
           return x.first == y.first &&
                  x.second.versions == y.second.versions &&
                  x.second.dropped_at == y.second.dropped_at;
         });
}

}  // namespace

struct Poller::Shared {
  void PollOnce(const std::string& directory, Doorbell& bell) {
    const MutexLock lock(mutex);
    polling_since = Clock::now();
    auto fresh = std::make_shared<Listing>(*listing);
    auto floors = serving;
    auto released = std::exchange(pins, {});
    mutex.unlock();

    released.clear();
    fresh->problem = Poll(directory, floors, *fresh);

    mutex.lock();
    polling_since.reset();
    if (Same(*fresh, *listing)) return;
    listing = std::move(fresh);
    bell.Ring();
  }

  Mutex mutex;
  std::shared_ptr<const Listing> listing ABSL_GUARDED_BY(mutex) =
      std::make_shared<Listing>();
  std::optional<Clock::time_point> polling_since ABSL_GUARDED_BY(mutex);
  std::map<std::string, uint64_t> serving ABSL_GUARDED_BY(mutex);
  std::vector<std::shared_ptr<const void>> pins ABSL_GUARDED_BY(mutex);
};

Poller::Poller(std::string directory, Clock::duration interval,
               std::shared_ptr<Doorbell> bell)
    : shared_(std::make_shared<Shared>()),
      thread_([shared = shared_, directory = std::move(directory), interval,
               bell = std::move(bell)](const std::stop_token& stop) {
        for (Doorbell timer; !stop.stop_requested();) {
          shared->PollOnce(directory, *bell);
          timer.Wait(stop, Clock::now() + interval);
        }
      }) {}

// Leaves the last pins to the thread.
Poller::~Poller() { shared_.reset(); }

std::shared_ptr<const Listing> Poller::listing() const {
  const MutexLock lock(shared_->mutex);
  return shared_->listing;
}

std::optional<Clock::time_point> Poller::polling_since() const {
  const MutexLock lock(shared_->mutex);
  return shared_->polling_since;
}

void Poller::SetServing(const std::string& model, uint64_t version) {
  const MutexLock lock(shared_->mutex);
  shared_->serving[model] = version;
}

void Poller::Release(std::shared_ptr<const void> pin) {
  const MutexLock lock(shared_->mutex);
  shared_->pins.push_back(std::move(pin));
}

absl::Status CheckRepositoryId(const std::string& directory,
                               const std::string& id) {
  ASSIGN_OR_RETURN(const std::string found, ReadRepositoryId(directory));
  if (found == id) return absl::OkStatus();
  return FailedPrecondition(
      "{} is now repository {}, but this server follows {}; restart the "
      "cluster to serve the new one",
      Quote(directory), Quote(found), Quote(id));
}

}  // namespace rowcall
