#include "server/services/event_loop.h"

#include <utility>

namespace rowcall {
namespace {

// While there are both events and deferred work, each gets turns of this long.
constexpr std::chrono::milliseconds kTurn{1};

}  // namespace

EventLoop::EventLoop(std::unique_ptr<grpc::ServerCompletionQueue> queue)
    : queue_(std::move(queue)) {}

void EventLoop::Add(std::unique_ptr<Handler> handler) {
  Handler& added = *handler;
  added.place_ = handlers_.insert(handlers_.end(), std::move(handler));
  added.Listen();
}

void EventLoop::Defer(std::function<void()> work) {
  const Clock::time_point now = Clock::now();
  if (deferred_.empty()) deferred_due_ = now + kTurn;
  deferred_.push_back({std::move(work), now});
}

Clock::duration EventLoop::Backlog(Clock::time_point now) const {
  return deferred_.empty() ? Clock::duration::zero()
                           : now - deferred_.front().since;
}

void EventLoop::RunDeferred() {
  const Clock::time_point end = Clock::now() + kTurn;
  while (!deferred_.empty() && Clock::now() < end) {
    const std::function<void()> work = std::move(deferred_.front().work);
    deferred_.pop_front();
    work();
  }
  deferred_due_ = Clock::now() + kTurn;
}

void EventLoop::Start() {
  thread_ = std::thread([this] { Run(); });
}

void EventLoop::Join() {
  if (thread_.joinable()) thread_.join();
  const MutexLock lock(mutex_);
  if (std::exchange(shut_down_, true)) return;
  queue_->Shutdown();
  void* event = nullptr;
  bool ok = false;
  while (queue_->Next(&event, &ok)) {
  }
}

void EventLoop::Nudge() {
  const MutexLock lock(mutex_);
  if (shut_down_ || std::exchange(nudged_, true)) return;
  alarm_.Set(queue_.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC), this);
}

void EventLoop::Run() {
  constexpr std::chrono::milliseconds kTick{100};
  Clock::time_point next_tick;
  void* event = nullptr;
  bool ok = false;
  while (!handlers_.empty()) {
    const gpr_timespec patience =
        deferred_.empty() ? gpr_time_from_millis(kTick.count(), GPR_TIMESPAN)
                          : gpr_inf_past(GPR_CLOCK_MONOTONIC);
    const bool got_event = queue_->AsyncNext(&event, &ok, patience) ==
                           grpc::CompletionQueue::GOT_EVENT;
    if (got_event) {
      if (event == this) {
        const MutexLock lock(mutex_);
        nudged_ = false;
        next_tick = {};
      } else {
        const auto& tag = *static_cast<const Handler::Tag*>(event);
        Handler& handler = *tag.handler;
        tag.handle(ok);
        if (--handler.pending_ == 0) handlers_.erase(handler.place_);
      }
    }
    const Clock::time_point now = Clock::now();
    if (!deferred_.empty() && (!got_event || now >= deferred_due_))
      RunDeferred();
    if (now >= next_tick) {
      next_tick = now + kTick;
      for (const auto& handler : handlers_) handler->Tick(now);
    }
  }
}

}  // namespace rowcall
