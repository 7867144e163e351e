#include "server/versions/load_job.h"

#include <sys/resource.h>
#include <unistd.h>

#include <utility>

#include "core/base/status.h"
#include "server/versions/poller.h"

namespace rowcall {
namespace {

using Kind = policy::Outcome::Kind;

// Also binds the threads that this one starts. The lowest priority would never
// finish on a server that is flat out; this one gets a tenth of a busy core.
void YieldToLookups() {
  const auto thread = static_cast<id_t>(gettid());
  setpriority(PRIO_PROCESS, thread, getpriority(PRIO_PROCESS, thread) + 10);
}

LoadJob::Result Failed(Kind kind, const absl::Status& status) {
  return {.outcome = {kind, std::string(Message(status))}};
}

absl::StatusOr<std::unique_ptr<LoadPlan>> Plan(
    const LoadJob::Options& options, const ResidentVersions& resident) {
  RETURN_IF_ERROR(
      CheckRepositoryId(options.path.repository, options.repository_id));
  return LoadPlan::Create(options.path, options.version, options.placement,
                          resident.VersionsOf(options.path.model),
                          resident.disk(), options.serving);
}

LoadJob::Result Load(const LoadJob::Options& options,
                     ResidentVersions& resident, const std::stop_token& stop) {
  const auto plan = Plan(options, resident);
  if (!plan.ok()) return Failed(Kind::kFailed, plan.status());

  const Footprint needed = (*plan)->extra();
  const int64_t bytes = needed.memory + needed.disk;
  if (const absl::Status room = resident.Reserve(options.path.model, needed);
      !room.ok()) {
    return Failed(absl::IsUnavailable(room) ? Kind::kCrowded : Kind::kFailed,
                  room);
  }
  if (options.background && bytes >= kLargeLoadBytes) YieldToLookups();
  auto loaded = (*plan)->Load(options.threads, stop);
  if (loaded.ok()) return {.version = *std::move(loaded), .bytes = bytes};
  resident.CancelReservation(options.path.model);
  return Failed(
      absl::IsCancelled(loaded.status()) ? Kind::kCancelled : Kind::kFailed,
      loaded.status());
}

}  // namespace

LoadJob::LoadJob(Options options, std::shared_ptr<ResidentVersions> resident,
                 std::shared_ptr<Doorbell> bell)
    : thread_([options = std::move(options), resident = std::move(resident),
               bell = std::move(bell), promise = std::move(promise_)](
                  const std::stop_token& stop) mutable {
        promise.set_value(Load(options, *resident, stop));
        bell->Ring();
      }) {}

bool LoadJob::IsDone() const {
  return result_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace rowcall
