#include "client/router/dispatcher.h"

#include <tuple>
#include <utility>

#include "core/base/status.h"

namespace rowcall {
namespace {

using std::chrono::milliseconds;

// Waits of 2, 4, ... 128 ms: about a quarter of a second in all.
constexpr int kMostPostponements = 7;

// A call is hedged once it has taken three times what the shard's best replica
// usually does, with more time for a large one.
Clock::duration Allowance(const ShardCall& work,
                          Clock::duration least_latency) {
  return std::max<Clock::duration>(milliseconds(2), 3 * least_latency) +
         std::chrono::nanoseconds(2 * Link::CostOf(work));
}

absl::Status AboutServer(const absl::Status& status, const RemoteCall& call,
                         const Link& link) {
  return Annotate(status, fmt::format("shard {} at {}", call.work->shard,
                                      link.endpoint().address));
}

void CancelAttempts(RemoteCall& call) {
  call.hedge_at = Clock::time_point::max();
  for (Attempt& attempt : call.attempts) {
    if (attempt.running()) attempt.link->Cancel(call);
  }
}

}  // namespace

Dispatcher::Dispatcher(Membership& membership, Transport& transport,
                       Options options)
    : membership_(membership),
      transport_(transport),
      options_(std::move(options)) {}

void Dispatcher::Refresh() {
  std::shared_ptr<const ClusterView> view = membership_.view();
  if (view == view_) return;
  view_ = std::move(view);
  member_links_.clear();
  for (const Member& member : view_->members) {
    Link* link = nullptr;
    if (!member.local && member.endpoint.resolution.ok()) {
      Link::Owner& owner = *this;
      link = &links_
                  .try_emplace(member.endpoint.address, member.endpoint,
                               transport_, owner)
                  .first->second;
    }
    member_links_.push_back(link);
  }
}

// A link that DNS no longer names first gets to finish its calls.
void Dispatcher::RemoveStaleLinks() {
  const size_t wanted =
      member_links_.size() - std::ranges::count(member_links_, nullptr);
  if (links_.size() == wanted) return;
  std::erase_if(links_, [&](const auto& entry) {
    return entry.second.outstanding() == 0 &&
           std::ranges::find(member_links_, &entry.second) ==
               member_links_.end();
  });
}

bool Dispatcher::Tick(Clock::time_point now) {
  transport_.Tick(now);
  Refresh();
  RemoveStaleLinks();
  if (options_.sampler != nullptr && now >= next_sample_) SendSample(now);
  bool probing = false;
  for (auto& [address, link] : links_) {
    link.Tick(now);
    probing |= link.Probing(now);
  }
  // An address that DNS dropped and named again comes back as a new member,
  // which has missed the report that came before.
  for (size_t i = 0; options_.reports && i < member_links_.size(); ++i) {
    Link* link = member_links_[i];
    if (link != nullptr && !link->server_id().empty() &&
        !view_->members[i].report) {
      link->Drop(Unavailable("reconnecting"));
      break;
    }
  }
  return probing;
}

void Dispatcher::SendSample(Clock::time_point now) {
  next_sample_ = now + IdSampler::kPeriod;
  bool declined = false;
  for (size_t tried = 0; tried < member_links_.size(); ++tried) {
    const size_t index = ++sample_turn_ % member_links_.size();
    Link* link = member_links_[index];
    if (link == nullptr || link->server_id().empty()) continue;
    if (!link->takes_samples()) {
      declined = true;
    } else if (view_->members[index].accepted()) {
      return link->SendSample(options_.sampler->Take(now));
    }
  }
  if (declined) options_.sampler->Pause();
}

Dispatcher::Choice Dispatcher::Choose(RemoteCall& call) {
  Choice choice;
  // The plan may be from a view with another layout.
  if (view_->layout != call.lookup->layout) return choice;
  const std::vector<size_t>& replicas = view_->replicas[call.work->shard];
  std::tuple<bool, bool, bool, size_t> best;
  // One that cannot scan is asked only if none can, to have it say why.
  const auto refuses = [&](size_t index) {
    return call.work->scans && view_->members[index].CannotScan(
                                   *call.lookup->model, call.work->queries);
  };
  const bool all_refuse = std::ranges::all_of(replicas, refuses);
  // Ties go to each replica in turn.
  const size_t first = (++turn_ * 0x9e3779b97f4a7c15) >> 40;
  for (size_t i = 0; i < replicas.size(); ++i) {
    const size_t index = replicas[(first + i) % replicas.size()];
    const Member& member = view_->members[index];
    Link* link = member_links_[index];
    if (link == nullptr || link->server_id() != member.report->server_id ||
        call.AttemptOn(link) != nullptr) {
      continue;
    }
    if (!all_refuse && refuses(index)) continue;
    // A replica may hold a version that its report does not show yet.
    const std::tuple rank{!member.Holds(*call.lookup->model),
                          member.report->draining, link->slow(),
                          link->outstanding()};
    if (choice.candidates++ == 0 || rank < best) {
      best = rank;
      choice.link = link;
      choice.from_disk =
          member.ReadsDisk(*call.lookup->model, call.work->queries);
    }
    if (choice.least_latency == Clock::duration::zero() ||
        (link->latency() != Clock::duration::zero() &&
         link->latency() < choice.least_latency)) {
      choice.least_latency = link->latency();
    }
  }
  return choice;
}

absl::Status Dispatcher::Try(RemoteCall& call, const Choice& choice,
                             Clock::time_point now, bool hold) {
  if (const absl::Status started =
          choice.link->Start(call, choice.from_disk, now);
      !started.ok()) {
    return AboutServer(started, call, *choice.link);
  }
  if (!hold) choice.link->Flush();
  call.allowance = Allowance(*call.work, choice.least_latency);
  call.hedge_at =
      choice.candidates > 1 ? now + call.allowance : Clock::time_point::max();
  return absl::OkStatus();
}

void Dispatcher::Flush() {
  for (auto& [address, link] : links_) link.Flush();
}

void Dispatcher::Send(RunningLookup& lookup, Clock::time_point now, bool hold) {
  Refresh();
  absl::InlinedVector<Choice, 8> choices;
  for (RemoteCall& call : lookup.remote_calls) {
    choices.push_back(Choose(call));
    if (choices.back().link != nullptr) continue;
    if (AwaitConnections(lookup, now)) return;
    if (lookup.request->version == 0 && view_->HasPassed(*lookup.model) &&
        Postpone(lookup, now)) {
      return;
    }
    call.work->status =
        view_->ExplainShard(call.work->shard, lookup.model.get());
    if (!lookup.request->allow_partial) {
      lookup.error = call.work->status;
      return;
    }
  }
  for (size_t i = 0; i < choices.size() && lookup.error.ok(); ++i) {
    if (choices[i].link == nullptr) continue;
    retries_.Earn();
    hedges_.Earn();
    ++lookup.open_calls;
    if (absl::Status status =
            Try(lookup.remote_calls[i], choices[i], now, hold);
        !status.ok()) {
      Close(lookup.remote_calls[i], std::move(status));
    }
  }
}

bool Dispatcher::AwaitConnections(RunningLookup& lookup,
                                  Clock::time_point now) {
  Refresh();
  bool connecting = false;
  for (auto& [address, link] : links_) connecting |= link.Hurry(now);
  // A link of this dispatcher can also be ahead of the one that reports, in
  // hearing that its server has come or has gone.
  for (size_t i = 0; i < member_links_.size(); ++i) {
    const Link* link = member_links_[i];
    if (link == nullptr) continue;
    const auto& report = view_->members[i].report;
    connecting |= report ? link->server_id() != report->server_id
                         : !link->server_id().empty();
  }
  return connecting && Postpone(lookup, now);
}

void Dispatcher::Reroute(RunningLookup& lookup, Clock::time_point now) {
  Refresh();
  RemoteCall call{&lookup, lookup.local_call};
  if (Choose(call).link == nullptr || !Postpone(lookup, now)) return;
  lookup.local_failed = true;
  options_.observer.OnRetry();
}

bool Dispatcher::Postpone(RunningLookup& lookup, Clock::time_point now) {
  const Clock::time_point resume_at =
      now + milliseconds(2 << lookup.postponements);
  // Waiting for one shard must leave the others time to give a partial result.
  const Clock::time_point latest =
      lookup.request->allow_partial
          ? lookup.started + (lookup.deadline - lookup.started) / 4
          : lookup.deadline;
  if (lookup.postponements == kMostPostponements || resume_at >= latest)
    return false;
  ++lookup.postponements;
  lookup.resume_at = resume_at;
  Withdraw(lookup);
  using enum RunningLookup::State;
  lookup.Enter(lookup.state() == kAnswering ? kAnsweringInVain : kPostponed);
  return true;
}

Clock::time_point Dispatcher::Hedge(RunningLookup& lookup,
                                    Clock::time_point now) {
  Clock::time_point next = Clock::time_point::max();
  for (RemoteCall& call : lookup.remote_calls) {
    if (call.hedge_at <= now) {
      call.hedge_at = Clock::time_point::max();
      if (call.attempts.back().running())
        call.attempts.back().link->MarkSlow(call.allowance);
      const Choice choice = Choose(call);
      if (choice.link != nullptr && hedges_.Spend() &&
          lookup.memory->Add(Link::MostBytes(*call.work)).ok() &&
          Try(call, choice, now).ok()) {
        options_.observer.OnHedge();
      }
    }
    next = std::min(next, call.hedge_at);
  }
  return next;
}

void Dispatcher::Withdraw(RunningLookup& lookup) {
  for (RemoteCall& call : lookup.remote_calls) CancelAttempts(call);
  lookup.open_calls = 0;
}

void Dispatcher::Expire(RunningLookup& lookup) {
  for (RemoteCall& call : lookup.remote_calls) {
    const auto running = std::ranges::find_if(call.attempts, &Attempt::running);
    if (running == call.attempts.end()) continue;
    call.work->status =
        AboutServer(DeadlineExceeded("no answer before the deadline"), call,
                    *running->link);
  }
  Withdraw(lookup);
}

void Dispatcher::OnReport(const Link& link,
                          absl::StatusOr<std::shared_ptr<const Report>> news) {
  if (!options_.reports) return;
  membership_.Hear(link.endpoint().address, std::move(news), link.transport());
  Refresh();
}

void Dispatcher::OnEnded(Link& link, RemoteCall& call, absl::Status status) {
  RunningLookup& lookup = *call.lookup;
  Attempt& attempt = *call.AttemptOn(&link);
  Answer answer = std::move(attempt.answer);
  if (status.ok()) {
    options_.observer.OnShardAnswer(call.work->shard, call.work->ids,
                                    attempt.took);
    call.work->answer = std::move(answer);
    Close(call, std::move(status));
  } else if (std::ranges::none_of(call.attempts, &Attempt::running)) {
    OnFailed(call, AboutServer(status, call, link));
  }
  if (lookup.open_calls == 0) options_.on_idle(lookup);
}

void Dispatcher::OnFailed(RemoteCall& call, absl::Status status) {
  // Only a lost stream, a failed disk or a version not held is the fault of one
  // replica. An overloaded one's work is not pushed on to the next.
  const bool not_held = absl::IsAborted(status);
  if (not_held || absl::IsUnavailable(status)) {
    Refresh();
    const Clock::time_point now = Clock::now();
    const Choice choice = Choose(call);
    if (retries_.Spend() &&
        (choice.link != nullptr ? Try(call, choice, now).ok()
         : not_held             ? Postpone(*call.lookup, now)
                                : AwaitConnections(*call.lookup, now))) {
      options_.observer.OnRetry();
      return;
    }
    status = Unavailable("{}", Message(status));
  }
  Close(call, std::move(status));
}

void Dispatcher::Close(RemoteCall& call, absl::Status status) {
  RunningLookup& lookup = *call.lookup;
  CancelAttempts(call);
  ROWCALL_ASSERT(lookup.open_calls > 0);
  --lookup.open_calls;
  if (!status.ok() &&
      !(lookup.request->allow_partial && IsShardFailure(status))) {
    lookup.error = status;
    Withdraw(lookup);
  }
  call.work->status = std::move(status);
}

}  // namespace rowcall
