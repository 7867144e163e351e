#include "client/router/lane.h"

#include <algorithm>
#include <utility>

#include "core/base/reason.h"
#include "core/base/status.h"
#include "core/execute/cost.h"

namespace rowcall {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kTick{10};
// Run() goes on polling this long after an asynchronous lookup, so that the
// next need not wake it.
constexpr milliseconds kLinger{50};

// The lane whose callback this thread is inside, where blocking could deadlock.
thread_local Lane* calling_back = nullptr;

// The lane for which this thread is running several callbacks in a row. The
// lookups that they start there leave together. Otherwise the first would leave
// alone, and every batch would split in two on each round trip.
thread_local const Lane* batching = nullptr;

// Whether its work would hold up a thread which other lookups depend on.
bool NeedsWorkers(const RunningLookup& lookup) {
  return lookup.done && lookup.plan && lookup.plan->cost() > kTurnCost;
}

// Planning takes time for each bag, and a few bytes can ask for millions.
constexpr int64_t kManyBags = int64_t{1} << 18;

}  // namespace

Lane::Lane(Shared& shared, std::unique_ptr<Transport> transport, bool reports)
    : shared_(shared),
      planner_(shared.options, shared.local),
      transport_(std::move(transport)),
      dispatcher_(shared.membership, *transport_,
                  {.reports = reports,
                   .sampler = reports && shared.sends_samples ? shared.sampler
                                                              : nullptr,
                   .observer = shared.observer,
                   .on_idle = [this](RunningLookup& lookup)
                                  ABSL_EXCLUSIVE_LOCKS_REQUIRED(
                                      mutex_) { Settle(lookup); }}),
      poll_until_(Clock::now() + kLinger) {}

Lane* Lane::CallingBack(const Shared& shared) {
  return calling_back != nullptr && &calling_back->shared_ == &shared
             ? calling_back
             : nullptr;
}

void Lane::Stop() {
  mutex_.lock();
  stopping_ = true;
  for (const LookupPtr& lookup : std::vector(lookups_)) {
    Abort(*lookup, Cancelled("the router was destroyed"));
  }
  wanted_.notify_one();
  Release();
}

absl::StatusOr<Reply> Lane::Lookup(const Request& request) {
  if (calling_back != nullptr) {
    return FailedPrecondition(
        "a lookup's callback must not block; call LookupAsync from it");
  }
  const auto lookup = std::make_shared<RunningLookup>();
  lookup->request = &request;
  RETURN_IF_ERROR(Admit(lookup));
  Launch(lookup);

  mutex_.lock();
  while (lookup->state() != kFinished) {
    if (polling_) {
      lookup->asleep = true;
      mutex_.Wait(lookup->woken);
      lookup->asleep = false;
      continue;
    }
    polling_ = true;
    while (lookup->state() != kFinished) Poll(kTick);
    HandOver();
  }
  Release();
  return Conclude(*lookup);
}

void Lane::LookupAsync(Request request, Client::Callback done,
                       Reservation* memory) {
  const auto lookup = std::make_shared<RunningLookup>();
  lookup->memory = memory;
  lookup->request = &lookup->owned_request.emplace(std::move(request));
  lookup->done = std::move(done);
  if (absl::Status status = Admit(lookup); !status.ok()) {
    return lookup->done(std::move(status));
  }
  Launch(lookup);
}

absl::Status Lane::Admit(const LookupPtr& lookup) {
  const Request& request = *lookup->request;
  if (request.timeout <= absl::ZeroDuration()) {
    return DeadlineExceeded("the lookup had no time left");
  }
  lookup->started = Clock::now();
  lookup->deadline = After(request.timeout, lookup->started);
  if (lookup->memory == nullptr) {
    lookup->memory = &lookup->own_memory.emplace(shared_.memory);
  }
  lookup->callers_bytes = lookup->memory->bytes();
  {
    const MutexLock lock(mutex_);
    if (stopping_) return Cancelled("the router was destroyed");
    if (++shared_.lookups > shared_.options.max_calls_in_flight) {
      --shared_.lookups;
      shared_.observer.OnShed();
      return Overloaded("{} lookups are in flight already",
                        shared_.options.max_calls_in_flight);
    }
    lookup->place = lookups_.size();
    lookups_.push_back(lookup);
    if (lookup->done) ++async_lookups_;
  }
  if (request.stop.stop_possible()) {
    lookup->on_stop.emplace(request.stop, [this, stopped = lookup.get()] {
      mutex_.lock();
      Abort(*stopped, Cancelled("the lookup was cancelled"));
      Release();
    });
  }
  return absl::OkStatus();
}

void Lane::Launch(const LookupPtr& lookup) {
  const std::shared_ptr<const ClusterView> view = shared_.membership.view();
  if (const absl::Status checked = planner_.Check(*lookup, *view);
      !checked.ok()) {
    Send(lookup, *view, checked);
  } else if (lookup->done && lookup->plan->bags() > kManyBags) {
    shared_.offload(
        [=, this] { Send(lookup, *view, MakeCalls(*lookup, *view)); });
  } else {
    Send(lookup, *view, MakeCalls(*lookup, *view));
  }
}

absl::Status Lane::MakeCalls(RunningLookup& lookup, const ClusterView& view) {
  RETURN_IF_ERROR(planner_.MakeCalls(lookup, view));
  if (lookup.local_call == nullptr || !NeedsWorkers(lookup)) {
    return absl::OkStatus();
  }
  // Each call that the workers have takes at most as many turns as this needs.
  const int64_t cost_ahead = std::min<int64_t>(
      shared_.long_cost, shared_.long_calls * lookup.local_call->cost);
  return CheckQueueWait(
      std::chrono::nanoseconds(cost_ahead / shared_.options.streams),
      lookup.deadline - lookup.started);
}

void Lane::Send(const LookupPtr& lookup, const ClusterView& view,
                const absl::Status& planned) {
  if (IsOverload(planned)) shared_.observer.OnShed();
  mutex_.lock();
  const Clock::time_point now = Clock::now();
  if (shared_.scans != nullptr && planned.ok() && !lookup->plan->scans()) {
    shared_.scans->NoteLookup(now);
  }
  lookup->Enter(kWaiting);
  if (lookup->error.ok()) {
    if (planned.ok()) {
      if (!lookup->remote_calls.empty())
        dispatcher_.Send(*lookup, now, /*hold=*/batching == this);
    } else if (!view.models.empty() ||
               !dispatcher_.AwaitConnections(*lookup, now)) {
      lookup->error = planned;
    }
  }
  const bool postponed = lookup->state() == kPostponed;
  if (lookup->open_calls > 0 || postponed) {
    next_timer_ = std::min(
        {next_timer_, lookup->deadline, dispatcher_.Hedge(*lookup, now)});
    if (lookup->done) poll_until_ = now + kLinger;
    if (lookup->done && !polling_) wanted_.notify_one();
  }
  if (lookup->local_call == nullptr || !lookup->error.ok() || postponed) {
    lookup->snapshot = nullptr;
    Settle(*lookup);
    return Release();
  }
  lookup->Enter(kAnswering);
  Release();
  CountLongCall(*lookup, 1);
  if (NeedsWorkers(*lookup)) {
    shared_.offload([=, this] { AnswerLocally(lookup, now); });
  } else {
    AnswerLocally(lookup, now);
  }
}

void Lane::CountLongCall(const RunningLookup& lookup, int change) {
  if (!NeedsWorkers(lookup)) return;
  shared_.long_calls += change;
  shared_.long_cost += change * static_cast<int64_t>(lookup.local_call->cost);
}

void Lane::AnswerLocally(const LookupPtr& lookup, Clock::time_point started) {
  ShardCall& call = *lookup->local_call;
  while (!lookup->plan->AnswerForATurn(call, *lookup->snapshot,
                                       lookup->deadline, shared_.cores)) {
    if (lookup->plan->blocked()) {
      if (!Await(lookup, started)) return;
    } else if (NeedsWorkers(*lookup)) {
      // The workers take large calls in turns, so that none waits for a long
      // one.
      return shared_.offload([=, this] { AnswerLocally(lookup, started); });
    }
  }
  CountLongCall(*lookup, -1);
  if (call.status.ok()) {
    shared_.observer.OnShardAnswer(call.shard, call.ids,
                                   Clock::now() - started);
  }
  mutex_.lock();
  EndLocally(*lookup);
  Release();
}

bool Lane::Await(const LookupPtr& lookup, Clock::time_point started) {
  const auto wake = [=, this] {
    shared_.offload([=, this] { Resume(lookup, started); });
  };
  lookup->plan->Await(*lookup->snapshot,
                      {lookup->snapshot, lookup->deadline, wake}, shared_.disk,
                      shared_.scans);
  mutex_.lock();
  if (!lookup->plan->waiting()) {
    mutex_.unlock();
    return true;
  }
  CountLongCall(*lookup, -1);
  if (lookup->state() == kAnswering && lookup->error.ok()) {
    lookup->Enter(kBlocked);
    next_timer_ = std::min(next_timer_, lookup->deadline);
  } else {
    EndLocally(*lookup);
  }
  Release();
  return false;
}

void Lane::Resume(const LookupPtr& lookup, Clock::time_point started) {
  {
    // It may have ended, or have gone on by itself, even to another wait.
    const MutexLock lock(mutex_);
    if (lookup->state() != kBlocked || lookup->plan->waiting()) return;
    lookup->Enter(kAnswering);
  }
  CountLongCall(*lookup, 1);
  AnswerLocally(lookup, started);
}

void Lane::EndLocally(RunningLookup& lookup) {
  lookup.snapshot = nullptr;
  lookup.Enter(lookup.state() == kAnsweringInVain ? kPostponed : kWaiting);
  if (lookup.state() == kWaiting && lookup.error.ok() &&
      absl::IsUnavailable(lookup.local_call->status)) {
    dispatcher_.Reroute(lookup, Clock::now());
  }
  Settle(lookup);
}

void Lane::Abort(RunningLookup& lookup, absl::Status error) {
  if (lookup.state() == kFinished || !lookup.error.ok()) return;
  lookup.error = std::move(error);
  // While it is being planned, no call is open, and they are not ours to read.
  if (lookup.open_calls > 0) dispatcher_.Withdraw(lookup);
  Settle(lookup);
}

// Finishes the lookup if nothing is left to wait for.
void Lane::Settle(RunningLookup& lookup) {
  ROWCALL_ASSERT(lookup.state() != kFinished);
  if (lookup.state() == kBlocked && !lookup.error.ok()) lookup.Enter(kWaiting);
  if (lookup.state() == kPostponed && lookup.error.ok()) {
    next_timer_ = std::min(next_timer_, lookup.resume_at);
    return;
  }
  if (lookup.open_calls > 0 ||
      (lookup.state() != kWaiting && lookup.state() != kPostponed)) {
    return;
  }
  lookup.Enter(kFinished);
  if (lookup.done) --async_lookups_;
  ROWCALL_ASSERT(lookups_[lookup.place].get() == &lookup);
  lookups_.back()->place = lookup.place;
  std::swap(lookups_[lookup.place], lookups_.back());
  // A blocking caller that is awake will see the state for itself.
  if (lookup.done || lookup.asleep)
    put_off_.push_back(std::move(lookups_.back()));
  lookups_.pop_back();
}

void Lane::RunTimers(Clock::time_point now) {
  if (now >= next_tick_) {
    next_tick_ = now + kTick;
    if (dispatcher_.Tick(now)) poll_until_ = std::max(poll_until_, next_tick_);
    next_timer_ = now;  // A retry may have brought a hedge forward.
  }
  if (now < next_timer_) return;
  next_timer_ = Clock::time_point::max();
  std::vector<RunningLookup*> expired;
  for (const LookupPtr& lookup : lookups_) {
    const bool postponed = lookup->state() == kPostponed;
    const bool waits = lookup->open_calls > 0 || lookup->state() == kBlocked;
    if (waits && lookup->deadline <= now) {
      expired.push_back(lookup.get());
    } else if (waits) {
      next_timer_ = std::min(
          {next_timer_, lookup->deadline, dispatcher_.Hedge(*lookup, now)});
    } else if (postponed && lookup->resume_at <= now) {
      lookup->Enter(kPlanning);
      put_off_.push_back(lookup);
    } else if (postponed) {
      next_timer_ = std::min(next_timer_, lookup->resume_at);
    }
  }
  for (RunningLookup* lookup : expired) {
    dispatcher_.Expire(*lookup);
    if (lookup->state() == kBlocked) {
      ShardCall& call = *lookup->local_call;
      call.status = DeadlineExceeded(
          "shard {}: the deadline passed while it read the disk or scanned",
          call.shard);
      lookup->Enter(kWaiting);
    }
    Settle(*lookup);
  }
}

void Lane::Release() {
  if (put_off_.empty()) return mutex_.unlock();
  std::vector<LookupPtr> lookups;
  lookups.swap(put_off_);
  const auto resumed = std::ranges::partition(
      lookups,
      [](const LookupPtr& lookup) { return lookup->state() == kFinished; });
  mutex_.unlock();
  for (auto lookup = lookups.begin(); lookup != resumed.begin(); ++lookup) {
    if (!(*lookup)->done) {
      (*lookup)->woken.notify_one();
    } else if (NeedsWorkers(**lookup)) {
      shared_.offload([this, large = *lookup] { Deliver(large); });
    } else {
      Deliver(*lookup);
    }
  }
  for (const LookupPtr& lookup : resumed) Launch(lookup);
}

void Lane::Deliver(const LookupPtr& lookup) {
  absl::StatusOr<Reply> reply = Conclude(*lookup);
  Lane* const outer = std::exchange(calling_back, this);
  lookup->done(std::move(reply));
  calling_back = outer;
}

absl::StatusOr<Reply> Lane::Conclude(RunningLookup& lookup) {
  lookup.on_stop.reset();
  absl::StatusOr<Reply> reply =
      lookup.error.ok() ? lookup.plan->Merge(lookup.deadline) : lookup.error;
  const int64_t kept = reply.ok() ? lookup.plan->result_bytes() : 0;
  if (shared_.sampler != nullptr && lookup.plan &&
      (reply.ok() || absl::IsNotFound(reply.status()) ||
       absl::IsOutOfRange(reply.status()))) {
    shared_.sampler->Add(*lookup.plan);
  }
  lookup.plan.reset();
  lookup.snapshot = nullptr;
  lookup.memory->Force(lookup.own_memory ? 0 : lookup.callers_bytes + kept);
  --shared_.lookups;
  return reply;
}

bool Lane::Poll(Clock::duration patience) {
  ROWCALL_ASSERT(polling_);
  patience =
      std::min(patience, std::min(next_timer_, next_tick_) - Clock::now());
  mutex_.unlock();
  const bool event = transport_->Wait(patience);
  mutex_.lock();
  if (event) transport_->Dispatch();
  RunTimers(Clock::now());
  if (!put_off_.empty()) {
    if (put_off_.size() > 1) batching = this;
    Release();
    mutex_.lock();
    if (std::exchange(batching, nullptr) != nullptr) dispatcher_.Flush();
  }
  return event;
}

void Lane::HandOver() {
  polling_ = false;
  if (async_lookups_ > 0) return wanted_.notify_one();
  for (const LookupPtr& lookup : lookups_) {
    if (lookup->asleep) return lookup->woken.notify_one();
  }
}

void Lane::PollOnce() {
  const MutexLock lock(mutex_);
  if (std::exchange(polling_, true)) return;
  Poll(kTick);
  HandOver();
}

void Lane::Run() {
  const MutexLock lock(mutex_);
  while (!stopping_) {
    if (!polling_) {
      polling_ = true;
      for (bool more = true; more && !stopping_;) {
        const bool wanted = async_lookups_ > 0 || Clock::now() < poll_until_;
        more = Poll(wanted ? kTick : milliseconds(0)) || wanted ||
               async_lookups_ > 0;
        // Under a steady load of blocking lookups, events never run out.
        if (async_lookups_ == 0 && !lookups_.empty()) break;
      }
      HandOver();
    }
    if (!stopping_) mutex_.WaitFor(wanted_, kTick);
  }
}

}  // namespace rowcall
