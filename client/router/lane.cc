#include "client/router/lane.h"

#include <algorithm>
#include <utility>

#include "core/base/reason.h"
#include "core/base/status.h"
#include "core/execute/cost.h"
#include "core/lookup/choose_version.h"

namespace rowcall {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kTick{10};
// The lane's thread goes on polling this long after an asynchronous call, so
// that the next need not wake it.
constexpr milliseconds kLinger{50};

// Whether this thread is inside a callback, where blocking could deadlock.
thread_local bool in_callback = false;

// The lane for which this thread is running several callbacks in a row. The
// calls that they start there leave together; or else, since the first would
// leave alone, every batch would split in two on each round trip.
thread_local const Lane* batching = nullptr;

// Whether its work would hold up a thread which other calls depend on.
bool NeedsWorkers(const Call& call) {
  return call.done && call.plan && call.plan->cost() > kTurnCost;
}

// Planning takes time for each bag, and a few bytes can ask for millions.
constexpr int64_t kManyBags = int64_t{1} << 18;

// The local shard, or else each reachable one in turn.
int PreferredShard(const ClusterView& view, unsigned turn) {
  const Member& first = view.members[0];
  if (first.local && first.accepted() && !first.report->versions.empty())
    return first.last_shard;
  const auto shards = static_cast<unsigned>(view.layout->shards);
  for (unsigned i = 0; i < shards; ++i) {
    if (!view.replicas[(turn + i) % shards].empty())
      return static_cast<int>((turn + i) % shards);
  }
  return 0;
}

}  // namespace

Lane::Lane(Shared& shared, Dialer dialer, bool reports)
    : shared_(shared),
      transport_(std::move(dialer)),
      dispatcher_(shared.membership, transport_,
                  {.reports = reports,
                   .observer = shared.extras.observer,
                   .on_idle = [this](Call& call) { Settle(call); }}),
      poll_until_(Clock::now() + kLinger),
      thread_([this] { Run(); }) {}

void Lane::Stop() {
  Lock lock(mutex_);
  stopping_ = true;
  for (const auto& [call, owner] : decltype(calls_)(calls_)) {
    Abort(*call, Cancelled("the router was destroyed"));
  }
  wanted_.notify_one();
  Release(lock);
  thread_.join();
}

absl::StatusOr<Reply> Lane::Lookup(const Request& request) {
  if (in_callback) {
    return FailedPrecondition(
        "a lookup's callback must not block; call LookupAsync from it");
  }
  const auto call = std::make_shared<Call>();
  call->request = &request;
  RETURN_IF_ERROR(Admit(call));
  Launch(call);

  Lock lock(mutex_);
  while (!call->finished) {
    if (polling_) {
      call->waiting = true;
      call->woken.wait(lock);
      call->waiting = false;
      continue;
    }
    polling_ = true;
    while (!call->finished) Poll(lock, kTick);
    HandOver();
  }
  Release(lock);
  return Conclude(*call);
}

void Lane::LookupAsync(Request request, Client::Callback done,
                       Reservation* memory) {
  const auto call = std::make_shared<Call>();
  call->memory = memory;
  call->request = &call->owned_request.emplace(std::move(request));
  call->done = std::move(done);
  if (absl::Status status = Admit(call); !status.ok()) {
    call->done(std::move(status));
    return;
  }
  Launch(call);
}

absl::Status Lane::Admit(const CallPtr& call) {
  const Request& request = *call->request;
  if (request.timeout <= absl::ZeroDuration()) {
    return DeadlineExceeded("the lookup had no time left");
  }
  call->started = Clock::now();
  call->deadline = After(request.timeout);
  if (call->memory == nullptr) {
    call->memory = &call->own_memory.emplace(shared_.memory);
  }
  call->callers_bytes = call->memory->bytes();
  {
    const std::scoped_lock lock(mutex_);
    if (stopping_) return Cancelled("the router was destroyed");
    if (++shared_.calls > shared_.options.max_calls_in_flight) {
      --shared_.calls;
      Shed();
      return Overloaded("{} lookups are in flight already",
                        shared_.options.max_calls_in_flight);
    }
    calls_.emplace(call.get(), call);
    if (call->done) ++async_calls_;
  }
  if (request.stop.stop_possible()) {
    call->on_stop.emplace(request.stop, [this, stopped = call.get()] {
      Lock lock(mutex_);
      Abort(*stopped, Cancelled("the lookup was cancelled"));
      Release(lock);
    });
  }
  return absl::OkStatus();
}

void Lane::Shed() const {
  if (shared_.extras.observer != nullptr) shared_.extras.observer->OnShed();
}

absl::Status Lane::Reserve(Call& call, int64_t bytes) const {
  absl::Status status = call.memory->Add(bytes);
  if (IsOverload(status)) Shed();
  return status;
}

absl::Status Lane::CheckRequest(Call& call, const ClusterView& view) {
  call.legs.clear();
  call.local_part = nullptr;
  call.snapshot = nullptr;
  call.plan.reset();
  call.memory->Force(call.callers_bytes);
  if (view.models.empty() && (!view.layout || !view.down.empty())) {
    return view.Check();
  }
  ASSIGN_OR_RETURN(call.model, ChooseVersion(*call.request, view.models));
  call.layout = *view.layout;
  ASSIGN_OR_RETURN(call.plan, Plan::Check(*call.request, *call.model,
                                          shared_.options.limits));
  return Reserve(call, call.plan->MostBytes(call.layout));
}

absl::Status Lane::MakeParts(Call& call, const ClusterView& view) {
  const Member& self = view.members[0];
  const bool has_shard = self.local && self.accepted();
  RETURN_IF_ERROR(call.plan->Prepare(
      {.layout = call.layout,
       .preferred_shard =
           PreferredShard(view, turn_.fetch_add(1, std::memory_order_relaxed)),
       .down = view.down,
       .remote = !has_shard || call.layout.shards > 1}));

  std::shared_ptr<const Snapshot> snapshot;
  if (has_shard) {
    snapshot =
        shared_.extras.local->Find(call.model->name, call.model->version);
  }
  // A version that was loaded since the view was built has not been compared.
  const bool holds =
      snapshot && snapshot->model->content_id == call.model->content_id;
  int64_t bytes = 0;
  call.legs.reserve(call.plan->calls().size());
  for (ShardCall& part : call.plan->calls()) {
    if (holds && part.shard == self.last_shard) {
      call.local_part = &part;
      call.snapshot = snapshot;
      bytes += call.plan->LocalAnswerBytes(part);
    } else {
      Leg& leg = call.legs.emplace_back();
      leg.call = &call;
      leg.part = &part;
      bytes += Link::MostBytes(part);
    }
  }
  RETURN_IF_ERROR(CheckWorkersQueue(call));
  return Reserve(call, bytes);
}

// Behind a long queue, a call would expire before it had had enough turns.
absl::Status Lane::CheckWorkersQueue(const Call& call) const {
  if (call.local_part == nullptr || !NeedsWorkers(call)) {
    return absl::OkStatus();
  }
  // Each of the others takes at most as many turns as this one needs.
  const std::chrono::nanoseconds wait(
      std::min<int64_t>(shared_.long_cost,
                        shared_.long_parts * call.local_part->cost) /
      shared_.options.streams);
  if (wait <= (call.deadline - call.started) / 4) return absl::OkStatus();
  Shed();
  return Overloaded("lookups wait for over a quarter of this one's timeout");
}

void Lane::Launch(const CallPtr& call) {
  const std::shared_ptr<const ClusterView> view = shared_.membership.view();
  if (const absl::Status checked = CheckRequest(*call, *view); !checked.ok()) {
    Send(call, *view, checked);
  } else if (call->done && call->plan->bags() > kManyBags) {
    shared_.workers.Post(
        [=, this] { Send(call, *view, MakeParts(*call, *view)); });
  } else {
    Send(call, *view, MakeParts(*call, *view));
  }
}

void Lane::Send(const CallPtr& call, const ClusterView& view,
                const absl::Status& planned) {
  Lock lock(mutex_);
  const Clock::time_point now = Clock::now();
  if (call->error.ok()) {
    if (planned.ok()) {
      if (!call->legs.empty())
        dispatcher_.Send(*call, now, /*hold=*/batching == this);
    } else if (!view.models.empty() ||
               !dispatcher_.AwaitConnections(*call, now)) {
      call->error = planned;
    }
  }
  if (call->open_legs > 0 || call->restart_at) {
    next_timer_ =
        std::min({next_timer_, call->deadline, dispatcher_.Hedge(*call, now)});
    if (call->done) poll_until_ = now + kLinger;
    if (call->done && !polling_) wanted_.notify_one();
  }
  if (call->local_part == nullptr || !call->error.ok() || call->restart_at) {
    call->snapshot = nullptr;
    call->busy = false;
    Settle(*call);
    Release(lock);
    return;
  }
  Release(lock);
  if (NeedsWorkers(*call)) {
    ++shared_.long_parts;
    shared_.long_cost += call->local_part->cost;
    shared_.workers.Post([=, this] { AnswerLocally(call, now); });
  } else {
    AnswerLocally(call, now);
  }
}

void Lane::AnswerLocally(const CallPtr& call, Clock::time_point started) {
  ShardCall& part = *call->local_part;
  if (!NeedsWorkers(*call)) {
    call->plan->AnswerLocally(part, *call->snapshot, call->deadline);
  } else if (call->plan->AnswerForATurn(part, *call->snapshot,
                                        call->deadline)) {
    --shared_.long_parts;
    shared_.long_cost -= part.cost;
  } else {
    // The workers take large calls in turns, so that none waits for a long one.
    shared_.workers.Post([=, this] { AnswerLocally(call, started); });
    return;
  }
  call->snapshot = nullptr;
  if (part.status.ok() && shared_.extras.observer != nullptr) {
    shared_.extras.observer->OnShardAnswer(part.shard, part.ids,
                                           Clock::now() - started);
  }
  Lock lock(mutex_);
  call->busy = false;
  Settle(*call);
  Release(lock);
}

void Lane::Abort(Call& call, absl::Status error) {
  if (call.finished || !call.error.ok()) return;
  call.error = std::move(error);
  // A call that is being planned has no legs open, and they are not ours to
  // read.
  if (call.open_legs > 0) dispatcher_.Withdraw(call);
  Settle(call);
}

// Ends the call if nothing is left to wait for.
void Lane::Settle(Call& call) {
  if (call.busy || call.open_legs > 0) return;
  if (call.restart_at && call.error.ok()) {
    next_timer_ = std::min(next_timer_, *call.restart_at);
    return;
  }
  call.finished = true;
  if (call.done) --async_calls_;
  put_off_.push_back(std::move(calls_.extract(&call).mapped()));
}

void Lane::RunTimers(Clock::time_point now) {
  if (now >= next_tick_) {
    next_tick_ = now + kTick;
    if (dispatcher_.Tick(now)) poll_until_ = std::max(poll_until_, next_tick_);
    next_timer_ = now;  // A retry may have brought a hedge forward.
  }
  if (now < next_timer_) return;
  next_timer_ = Clock::time_point::max();
  std::vector<Call*> expired;
  for (const auto& [call, owner] : calls_) {
    if (call->open_legs > 0 && call->deadline <= now) {
      expired.push_back(call);
    } else if (call->open_legs > 0) {
      next_timer_ = std::min(
          {next_timer_, call->deadline, dispatcher_.Hedge(*call, now)});
    } else if (call->restart_at && !call->busy && *call->restart_at <= now) {
      call->restart_at.reset();
      call->busy = true;
      put_off_.push_back(owner);
    } else if (call->restart_at && !call->busy) {
      next_timer_ = std::min(next_timer_, *call->restart_at);
    }
  }
  for (Call* call : expired) {
    dispatcher_.Expire(*call);
    Settle(*call);
  }
}

void Lane::Release(Lock& lock) {
  std::vector<CallPtr> calls;
  calls.swap(put_off_);
  // Only a call that starts over is busy; see to the others first.
  const auto restarting = std::ranges::partition(
      calls, [](const CallPtr& call) { return !call->busy; });
  lock.unlock();
  for (auto call = calls.begin(); call != restarting.begin(); ++call) {
    if (!(*call)->done) {
      (*call)->woken.notify_one();
    } else if (NeedsWorkers(**call)) {
      shared_.workers.Post([this, large = *call] { Deliver(large); });
    } else {
      Deliver(*call);
    }
  }
  for (const CallPtr& call : restarting) Launch(call);
}

void Lane::Deliver(const CallPtr& call) {
  absl::StatusOr<Reply> reply = Conclude(*call);
  const bool was_in_callback = std::exchange(in_callback, true);
  call->done(std::move(reply));
  in_callback = was_in_callback;
}

absl::StatusOr<Reply> Lane::Conclude(Call& call) {
  call.on_stop.reset();
  absl::StatusOr<Reply> reply =
      call.error.ok() ? call.plan->Merge(call.deadline) : call.error;
  const int64_t kept = reply.ok() ? call.plan->result_bytes() : 0;
  call.plan.reset();
  call.memory->Force(call.own_memory ? 0 : call.callers_bytes + kept);
  --shared_.calls;
  return reply;
}

bool Lane::Poll(Lock& lock, Clock::duration patience) {
  patience =
      std::min(patience, std::min(next_timer_, next_tick_) - Clock::now());
  lock.unlock();
  const Transport::Event event = transport_.Next(patience);
  lock.lock();
  transport_.Dispatch(event);
  RunTimers(Clock::now());
  if (!put_off_.empty()) {
    if (put_off_.size() > 1) batching = this;
    Release(lock);
    lock.lock();
    if (std::exchange(batching, nullptr) != nullptr) dispatcher_.Flush();
  }
  return event.tag != nullptr;
}

// Stops polling, and wakes a thread that needs it done.
void Lane::HandOver() {
  polling_ = false;
  if (async_calls_ > 0) {
    wanted_.notify_one();
    return;
  }
  for (const auto& [call, owner] : calls_) {
    if (!call->waiting) continue;
    call->woken.notify_one();
    return;
  }
}

void Lane::Run() {
  Lock lock(mutex_);
  while (!stopping_) {
    if (!polling_) {
      polling_ = true;
      for (bool more = true; more && !stopping_;) {
        const bool wanted = async_calls_ > 0 || Clock::now() < poll_until_;
        more = Poll(lock, wanted ? kTick : milliseconds(0)) || wanted ||
               async_calls_ > 0;
        // Under a steady load of blocking calls, events never run out.
        if (async_calls_ == 0 && !calls_.empty()) break;
      }
      HandOver();
    }
    if (!stopping_) wanted_.wait_for(lock, kTick);
  }
}

}  // namespace rowcall
