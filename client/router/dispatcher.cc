#include "client/router/dispatcher.h"

#include <tuple>
#include <utility>

#include "core/base/status.h"

namespace rowcall {
namespace {

using std::chrono::milliseconds;

// Waits of 2, 4, ... 128 ms: about a quarter of a second in all.
constexpr int kMostRestarts = 7;

// A part is hedged once it has taken three times what the shard's best replica
// usually does, with more time for a large one.
Clock::duration Allowance(const ShardCall& part,
                          Clock::duration least_latency) {
  return std::max<Clock::duration>(milliseconds(2), 3 * least_latency) +
         std::chrono::nanoseconds(2 * Link::CostOf(part));
}

absl::Status AboutServer(const absl::Status& status, const Leg& leg,
                         const Link& link) {
  return Annotate(status, fmt::format("shard {} at {}", leg.part->shard,
                                      link.endpoint().address));
}

bool IsRunning(const Leg::Try& attempt) { return attempt.id != 0; }

void CancelTries(Leg& leg) {
  leg.hedge_at = Clock::time_point::max();
  for (Leg::Try& attempt : leg.tries) {
    if (IsRunning(attempt)) attempt.link->Cancel(std::exchange(attempt.id, 0));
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
  Refresh();
  RemoveStaleLinks();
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

Dispatcher::Choice Dispatcher::Choose(const Leg& leg) {
  Choice choice;
  // The plan may be from a view with another layout.
  if (view_->layout != leg.call->layout) return choice;
  const std::vector<size_t>& replicas = view_->replicas[leg.part->shard];
  std::tuple<bool, bool, bool, size_t> best;
  // Ties go to each replica in turn.
  const size_t first = (++turn_ * 0x9e3779b97f4a7c15) >> 40;
  for (size_t i = 0; i < replicas.size(); ++i) {
    const size_t index = replicas[(first + i) % replicas.size()];
    const Member& member = view_->members[index];
    Link* link = member_links_[index];
    if (link == nullptr || link->server_id() != member.report->server_id ||
        std::ranges::find(leg.tries, link, &Leg::Try::link) !=
            leg.tries.end()) {
      continue;
    }
    // A replica may hold a version that its report does not show yet.
    const std::tuple rank{!member.Holds(*leg.call->model),
                          member.report->draining, link->slow(),
                          link->outstanding()};
    if (choice.candidates++ == 0 || rank < best) {
      best = rank;
      choice.link = link;
    }
    if (choice.least_latency == Clock::duration::zero() ||
        (link->latency() != Clock::duration::zero() &&
         link->latency() < choice.least_latency)) {
      choice.least_latency = link->latency();
    }
  }
  return choice;
}

absl::Status Dispatcher::Try(Leg& leg, const Choice& choice,
                             Clock::time_point now, bool hold) {
  const Call& call = *leg.call;
  const auto id = choice.link->Start(
      {&leg, leg.part, call.model.get(), now, call.deadline});
  if (!id.ok()) return AboutServer(id.status(), leg, *choice.link);
  if (!hold) choice.link->Flush();
  leg.tries.push_back({choice.link, *id});
  leg.allowance = Allowance(*leg.part, choice.least_latency);
  leg.hedge_at =
      choice.candidates > 1 ? now + leg.allowance : Clock::time_point::max();
  return absl::OkStatus();
}

void Dispatcher::Flush() {
  for (auto& [address, link] : links_) link.Flush();
}

void Dispatcher::Send(Call& call, Clock::time_point now, bool hold) {
  Refresh();
  absl::InlinedVector<Choice, 8> choices;
  for (Leg& leg : call.legs) {
    choices.push_back(Choose(leg));
    if (choices.back().link != nullptr) continue;
    if (AwaitConnections(call, now)) return;
    if (call.request->version == 0 && view_->HasPassed(*call.model) &&
        Postpone(call, now)) {
      return;
    }
    leg.part->status = view_->ExplainShard(leg.part->shard, call.model.get());
    if (!call.request->allow_partial) {
      call.error = leg.part->status;
      return;
    }
  }
  for (size_t i = 0; i < choices.size() && call.error.ok(); ++i) {
    if (choices[i].link == nullptr) continue;
    retries_.Earn();
    hedges_.Earn();
    ++call.open_legs;
    if (absl::Status status = Try(call.legs[i], choices[i], now, hold);
        !status.ok()) {
      Close(call.legs[i], std::move(status));
    }
  }
}

bool Dispatcher::AwaitConnections(Call& call, Clock::time_point now) {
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
  return connecting && Postpone(call, now);
}

bool Dispatcher::Postpone(Call& call, Clock::time_point now) {
  const Clock::time_point restart_at = now + milliseconds(2 << call.restarts);
  // Waiting for one shard must leave the others time to give a partial result.
  const Clock::time_point latest =
      call.request->allow_partial
          ? call.started + (call.deadline - call.started) / 4
          : call.deadline;
  if (call.restarts == kMostRestarts || restart_at >= latest) return false;
  ++call.restarts;
  call.restart_at = restart_at;
  Withdraw(call);
  return true;
}

Clock::time_point Dispatcher::Hedge(Call& call, Clock::time_point now) {
  Clock::time_point next = Clock::time_point::max();
  for (Leg& leg : call.legs) {
    if (leg.hedge_at <= now) {
      leg.hedge_at = Clock::time_point::max();
      if (IsRunning(leg.tries.back()))
        leg.tries.back().link->MarkSlow(leg.allowance);
      const Choice choice = Choose(leg);
      if (choice.link != nullptr && hedges_.Spend() &&
          call.memory->Add(Link::MostBytes(*leg.part)).ok() &&
          Try(leg, choice, now).ok() && options_.observer != nullptr) {
        options_.observer->OnHedge();
      }
    }
    next = std::min(next, leg.hedge_at);
  }
  return next;
}

void Dispatcher::Withdraw(Call& call) {
  for (Leg& leg : call.legs) CancelTries(leg);
  call.open_legs = 0;
}

void Dispatcher::Expire(Call& call) {
  for (Leg& leg : call.legs) {
    const auto running = std::ranges::find_if(leg.tries, IsRunning);
    if (running == leg.tries.end()) continue;
    leg.part->status = AboutServer(
        DeadlineExceeded("no answer before the deadline"), leg, *running->link);
  }
  Withdraw(call);
}

void Dispatcher::OnReport(const Link& link,
                          absl::StatusOr<std::shared_ptr<const Report>> news) {
  if (!options_.reports) return;
  membership_.Hear(link.endpoint().address, std::move(news));
  Refresh();
}

void Dispatcher::OnEnded(Link& link, const Attempt& attempt,
                         absl::StatusOr<Answer> answer) {
  Leg& leg = *attempt.leg;
  Call& call = *leg.call;
  std::ranges::find(leg.tries, &link, &Leg::Try::link)->id = 0;
  if (answer.ok()) {
    if (options_.observer != nullptr) {
      options_.observer->OnShardAnswer(leg.part->shard, leg.part->ids,
                                       Clock::now() - attempt.started);
    }
    leg.part->answer = *std::move(answer);
    Close(leg, absl::OkStatus());
  } else if (std::ranges::none_of(leg.tries, IsRunning)) {
    OnFailed(leg, AboutServer(answer.status(), leg, link));
  }
  if (call.open_legs == 0) options_.on_idle(call);
}

void Dispatcher::OnFailed(Leg& leg, absl::Status status) {
  // Only a lost stream or a version not held is the fault of one replica. An
  // overloaded one's work is not pushed on to the next.
  const bool not_held = absl::IsAborted(status);
  if (not_held || absl::IsUnavailable(status)) {
    Refresh();
    const Clock::time_point now = Clock::now();
    const Choice choice = Choose(leg);
    if (retries_.Spend() && (choice.link != nullptr ? Try(leg, choice, now).ok()
                             : not_held             ? Postpone(*leg.call, now)
                                        : AwaitConnections(*leg.call, now))) {
      if (options_.observer != nullptr) options_.observer->OnRetry();
      return;
    }
    status = Unavailable("{}", Message(status));
  }
  Close(leg, std::move(status));
}

void Dispatcher::Close(Leg& leg, absl::Status status) {
  Call& call = *leg.call;
  CancelTries(leg);
  --call.open_legs;
  if (!status.ok() &&
      !(call.request->allow_partial && IsShardFailure(status))) {
    call.error = status;
    Withdraw(call);
  }
  leg.part->status = std::move(status);
}

}  // namespace rowcall
