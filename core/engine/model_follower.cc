#include "core/engine/model_follower.h"

#include <algorithm>
#include <ranges>
#include <span>

#include "core/base/status.h"
#include "core/engine/load_models.h"
#include "core/repository/model_folder.h"

namespace rowcall {

absl::Status ModelFollower::Poll(const std::stop_token& stop) {
  ForgetExpired();
  const uint64_t serving =
      versions_.empty() ? 0 : versions_.back().snapshot->model->version;
  // After damage the same version will do, if its files have been put right.
  ASSIGN_OR_RETURN(VersionList list,
                   ListVersions(path_, damage_.ok() ? serving : serving - 1));
  // A folder that was made anew counts its versions from 1 again.
  if (serving > 0 && list.highest <= serving &&
      WrittenAt(serving) != written_) {
    ASSIGN_OR_RETURN(list, ListVersions(path_));
  }
  if (list.dropped_at > serving) {
    versions_.clear();
    expiries_.clear();
    damage_ = absl::OkStatus();
  }
  std::erase_if(refused_, [&](const auto& entry) {
    return !std::ranges::binary_search(list.versions, entry.first);
  });

  absl::Status newest;
  for (const uint64_t version : std::views::reverse(list.versions)) {
    const auto refusal = refused_.find(version);
    const Clock::time_point start = Clock::now();
    if (refusal != refused_.end() && start < refusal->second.retry) {
      newest.Update(refusal->second.why);
      continue;
    }
    const absl::Status status = Load(version, stop);
    if (status.ok()) {
      refused_.erase(refused_.begin(), refused_.upper_bound(version));
      break;
    }
    // Its files may still be arriving. Retries take a tenth of a core at most.
    const Clock::time_point now = Clock::now();
    refused_[version] = {status, now + 10 * (now - start)};
    newest.Update(status);
  }
  return newest;
}

HeldModel ModelFollower::held() const {
  HeldModel held{.failure = damage_};
  for (const LoadedVersion& version : versions_) {
    held.snapshots.push_back(version.snapshot);
  }
  for (const auto& [version, refusal] : refused_) {
    held.refused[version] = Message(refusal.why);
  }
  return held;
}

void ModelFollower::ForgetExpired() {
  while (!expiries_.empty() && expiries_.front() <= Clock::now()) {
    expiries_.pop_front();
    versions_.erase(versions_.begin());
  }
}

bool ModelFollower::CheckFiles() {
  for (const LoadedVersion& version : versions_) {
    for (const auto& table : version.snapshot->tables) {
      damage_.Update(table->CheckFiles());
    }
  }
  return !damage_.ok();
}

std::filesystem::file_time_type ModelFollower::WrittenAt(
    uint64_t version) const {
  std::error_code ignored;
  return std::filesystem::last_write_time(
      fmt::format("{}/{}/{}/{}", path_.repository, path_.model, version,
                  kManifestFile),
      ignored);
}

absl::Status ModelFollower::Load(uint64_t version,
                                 const std::stop_token& stop) {
  const auto sound = damage_.ok() ? std::span<const LoadedVersion>(versions_)
                                  : std::span<const LoadedVersion>();
  const auto written = WrittenAt(version);
  ASSIGN_OR_RETURN(const auto plan,
                   LoadPlan::CreateMapped(path_, version, sound));
  ASSIGN_OR_RETURN(LoadedVersion loaded, plan->Load(LoadThreads(), stop));
  written_ = written;
  if (!std::exchange(damage_, absl::OkStatus()).ok() ||
      (!versions_.empty() &&
       version <= versions_.back().snapshot->model->version)) {
    versions_.clear();
    expiries_.clear();
  }
  if (!versions_.empty()) expiries_.push_back(After(grace_period_));
  versions_.push_back(std::move(loaded));
  return absl::OkStatus();
}

}  // namespace rowcall
