#include "server/versions/policy.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace rowcall::policy {
namespace {

constexpr Duration kFirstPause = std::chrono::milliseconds(100);
constexpr Duration kLongestPause = std::chrono::seconds(2);
constexpr int kMostDoublings = 6;

bool Contains(const std::vector<uint64_t>& versions, uint64_t version) {
  return std::ranges::find(versions, version) != versions.end();
}

// Applies the rules to one model.
class ModelRules {
 public:
  ModelRules(const std::string& name, ModelState& model,
             const Observation& seen, Decision& decision)
      : name_(name), model_(model), seen_(seen), decision_(decision) {
    static const VersionList kNoVersions;
    static const ModelStatus kNoStatus;
    const auto listed = seen.repository.find(name);
    listed_ = listed == seen.repository.end() ? &kNoVersions : &listed->second;
    for (const auto& report : seen.peers) {
      const auto status =
          std::ranges::find(report->models, name, &ModelStatus::name);
      peers_.push_back({report->placement->shard,
                        status == report->models.end() ? kNoStatus : *status});
    }
  }

  void Apply() {
    const bool cold = model_.serving == 0;
    AdoptServing();
    model_.next = ChooseNext();
    if (AllAreAt(model_.next)) {
      model_.serving = model_.next;
      model_.next = ChooseNext();
    }
    ForgetFailures();
    LoadOrCancel();
    FreeUnused();
    UpdateReadiness(cold);
  }

 private:
  struct Peer {
    int shard;
    const ModelStatus& status;
  };

  void AdoptServing() {
    model_.dropped_at = std::max(model_.dropped_at, listed_->dropped_at);
    for (const Peer& peer : peers_) {
      model_.serving = std::max(model_.serving, peer.status.serving);
    }
    if (model_.serving < model_.dropped_at) model_.serving = 0;
  }

  // A server that holds nothing yet, or never will, must not hold the others
  // up. One that is merely behind must, or it could chase them for ever.
  bool Votes(const Peer& peer) const {
    return model_.serving == 0 || !peer.status.held.empty();
  }

  bool IsCandidate(uint64_t version) const {
    if (version <= std::max(model_.serving, model_.dropped_at)) return false;
    const auto failure = model_.failures.find(version);
    if (failure != model_.failures.end() && failure->second.refused) {
      return false;
    }
    return std::ranges::none_of(peers_, [&](const Peer& peer) {
      return Votes(peer) && peer.status.refused.contains(version);
    });
  }

  // Keeping to a candidate once anyone has chosen it is what lets the cluster
  // finish one while newer ones are published.
  uint64_t ChooseNext() const {
    uint64_t next = IsCandidate(model_.next) ? model_.next : 0;
    for (const Peer& peer : peers_) {
      if (IsCandidate(peer.status.next))
        next = std::max(next, peer.status.next);
    }
    if (next != 0) return next;
    for (const uint64_t version : std::views::reverse(listed_->versions)) {
      if (IsCandidate(version)) return version;
    }
    return 0;
  }

  // A voter must also have the version as its `next`: then it keeps it for a
  // grace period after its report, which is longer than the report lasts.
  bool AllAreAt(uint64_t version) const {
    if (!model_.held.contains(version)) return false;
    std::vector<bool> covered(seen_.placement.layout.shards);
    covered[seen_.placement.shard] = true;
    for (const Peer& peer : peers_) {
      if (!Votes(peer)) continue;
      if (peer.status.next != version || !Contains(peer.status.held, version)) {
        return false;
      }
      covered[peer.shard] = true;
    }
    return std::ranges::find(covered, false) == covered.end();
  }

  void ForgetFailures() {
    std::erase_if(model_.failures, [&](const auto& entry) {
      const uint64_t version = entry.first;
      if (version < std::max(model_.serving, model_.dropped_at)) return true;
      return version != model_.serving && version != model_.next &&
             !Contains(listed_->versions, version) &&
             std::ranges::none_of(peers_, [&](const Peer& peer) {
               return peer.status.next == version;
             });
    });
  }

  // Whether `time` has come. If not, asks to be woken then.
  bool HasCome(Time time) {
    if (time <= seen_.now) return true;
    decision_.wake_at = std::min(decision_.wake_at, time);
    return false;
  }

  // The one of `serving` and `next` to load now, if any.
  uint64_t Needed() {
    for (const uint64_t version : {model_.serving, model_.next}) {
      if (version == 0 || model_.held.contains(version)) continue;
      const auto failure = model_.failures.find(version);
      if (failure == model_.failures.end() ||
          HasCome(failure->second.last + failure->second.pause)) {
        return version;
      }
    }
    return 0;
  }

  // A refused version that would be better than `next`, if one is due. Older
  // ones wait longer, so that many refusals cost little more than one.
  uint64_t WorthRetrying() {
    int rank = 0;
    for (const auto& [version, failure] :
         std::views::reverse(model_.failures)) {
      if (version <= std::max(model_.serving, model_.next)) break;
      if (HasCome(failure.last + ++rank * failure.pause)) return version;
    }
    return 0;
  }

  // A load that `serving` has overtaken goes on, since deltas may be all that
  // lies between the two.
  bool ShouldCancel() {
    const uint64_t version = model_.loading;
    if (version < model_.dropped_at) return true;
    if (version <= model_.serving || version == model_.next) return false;
    return !model_.failures.contains(version) || Needed() != 0;
  }

  void LoadOrCancel() {
    if (model_.loading != 0) {
      if (ShouldCancel()) Do(Action::Kind::kCancel, model_.loading);
      return;
    }
    model_.loading = Needed();
    if (model_.loading == 0) model_.loading = WorthRetrying();
    if (model_.loading == 0) return;
    model_.loading_since = seen_.now;
    Do(Action::Kind::kLoad, model_.loading);
  }

  // What a server that is behind catches up from, unless that has failed.
  uint64_t SteppingStone() const {
    const auto above = model_.held.upper_bound(model_.serving);
    if (above == model_.held.begin() ||
        model_.failures.contains(model_.serving)) {
      return 0;
    }
    return std::prev(above)->first;
  }

  void FreeUnused() {
    const uint64_t stone = SteppingStone();
    for (auto entry = model_.held.begin(); entry != model_.held.end();) {
      auto& [version, free_at] = *entry;
      if (version == model_.serving || version == model_.next) {
        free_at.reset();
      } else if (!free_at) {
        free_at = seen_.now + seen_.grace_period;
      }
      if (free_at && HasCome(*free_at) && version != stone) {
        Do(Action::Kind::kFree, version);
        entry = model_.held.erase(entry);
      } else {
        ++entry;
      }
    }
  }

  // Until the others have heard that this server votes, they may move on
  // without it, so it must not yet let another replica be taken away. There is
  // no such doubt if it is its shard's only server or helped to start the
  // model.
  void UpdateReadiness(bool cold) {
    if (!model_.held.contains(model_.serving)) {
      model_.ready_at.reset();
      return;
    }
    if (!model_.ready_at) model_.ready_at = seen_.now + seen_.grace_period;
    const bool alone = std::ranges::none_of(peers_, [&](const Peer& peer) {
      return peer.shard == seen_.placement.shard;
    });
    if (cold || alone) model_.ready_at = std::min(*model_.ready_at, seen_.now);
    HasCome(*model_.ready_at);
  }

  void Do(Action::Kind kind, uint64_t version) {
    decision_.actions.push_back({kind, name_, version});
  }

  const std::string& name_;
  ModelState& model_;
  const Observation& seen_;
  Decision& decision_;
  const VersionList* listed_;
  std::vector<Peer> peers_;
};

bool IsReady(const State& state, const Observation& seen) {
  bool serves = false;
  bool starting = false;
  for (const auto& [name, model] : state.models) {
    if (model.serving == 0) {
      starting |= model.next != 0;
    } else if (model.ready_at && *model.ready_at <= seen.now) {
      serves = true;
    } else {
      return false;
    }
  }
  // A new model that is slow or broken takes no server out of service.
  if (state.has_been_ready || std::ranges::any_of(seen.peers, &Report::ready)) {
    return true;
  }
  const bool empty = std::ranges::all_of(
      seen.repository,
      [](const auto& entry) { return entry.second.versions.empty(); });
  return !starting && (serves || empty);
}

}  // namespace

Decision Decide(State state, const Observation& seen) {
  Decision decision{.state = std::move(state)};
  auto& models = decision.state.models;
  for (const auto& [name, list] : seen.repository) models.try_emplace(name);
  for (const auto& report : seen.peers) {
    for (const ModelStatus& status : report->models) {
      models.try_emplace(status.name);
    }
  }
  for (auto& [name, model] : models) {
    ModelRules(name, model, seen, decision).Apply();
  }
  decision.state.ready = IsReady(decision.state, seen);
  decision.state.has_been_ready |= decision.state.ready;
  return decision;
}

void RecordOutcome(const Outcome& outcome, Time now, Duration grace_period,
                   ModelState& model) {
  const uint64_t version = std::exchange(model.loading, 0);
  if (outcome.kind == Outcome::Kind::kCancelled) return;
  if (outcome.kind == Outcome::Kind::kLoaded) {
    model.held[version];
    model.failures.erase(version);
    return;
  }
  Failure& failure = model.failures[version];
  if (failure.count == 0) failure.first = now;
  failure.reason = outcome.reason;
  failure.last = now;
  // Room that two grace periods have not made is not coming.
  failure.refused |= outcome.kind == Outcome::Kind::kFailed ||
                     now - failure.first > 2 * grace_period;
  // A missing file is cheap to look for again; a bad last block is not.
  const int factor = 1 << std::min(failure.count++, kMostDoublings);
  failure.pause = !failure.refused
                      ? kFirstPause
                      : std::min(factor * kFirstPause, kLongestPause) +
                            factor * (now - model.loading_since);
}

std::vector<ModelStatus> Describe(const State& state) {
  std::vector<ModelStatus> statuses;
  for (const auto& [name, model] : state.models) {
    ModelStatus status{.name = name,
                       .serving = model.serving,
                       .next = model.next,
                       .loading = model.loading};
    for (const auto& [version, free_at] : model.held) {
      status.held.push_back(version);
    }
    for (const auto& [version, failure] : model.failures) {
      if (failure.refused) status.refused[version] = failure.reason;
    }
    if (status.serving != 0 || status.next != 0 || !status.held.empty() ||
        !status.refused.empty()) {
      statuses.push_back(std::move(status));
    }
  }
  return statuses;
}

}  // namespace rowcall::policy
