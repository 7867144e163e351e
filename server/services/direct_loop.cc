#include "server/services/direct_loop.h"

#include <utility>

namespace rowcall {

DirectLoop::DirectLoop(ServiceContext& context, Connections& connections,
                       Epoll epoll)
    : epoll_(std::move(epoll)),
      shared_{
          .context = context,
          .connections = connections,
          .epoll = epoll_,
          .post =
              [this](DirectConnection& connection, std::function<void()> step) {
                Post([this, &connection, step = std::move(step)] {
                  step();
                  due_.insert(&connection);
                });
              },
          .wake =
              [this](DirectConnection* connection) {
                Post([this, connection] {
                  if (connections_.contains(connection))
                    due_.insert(connection);
                });
              },
          .nudge = [this] { Nudge(); }},
      thread_([this] { Run(); }) {}

void DirectLoop::Serve(Descriptor socket) {
  ++load_;
  Post([this, number = socket.Release()] {
    auto added =
        std::make_unique<DirectConnection>(shared_, Descriptor(number));
    DirectConnection* connection = added.get();
    connections_.emplace(connection, std::move(added));
    due_.insert(connection);
  });
}

void DirectLoop::Nudge() {
  Post([this] { next_tick_ = {}; });
}

void DirectLoop::Stop(Clock::time_point deadline) {
  Post([this, deadline] { deadline_ = deadline; });
}

void DirectLoop::Post(std::function<void()> step) {
  // Once the lock is free, the step may end the loop and the object be gone.
  const MutexLock lock(mutex_);
  posted_.push_back(std::move(step));
  epoll_.Wake();
}

void DirectLoop::RunPosted() {
  std::vector<std::function<void()>> steps;
  {
    const MutexLock lock(mutex_);
    steps.swap(posted_);
  }
  for (const std::function<void()>& step : steps) step();
}

void DirectLoop::Run() {
  constexpr std::chrono::milliseconds kTick{100};
  while (!deadline_ || !connections_.empty()) {
    // The time is taken before the events, so that a pause of this process does
    // not look like silence of its peers.
    const Clock::time_point now = Clock::now();
    for (const epoll_event& event : epoll_.Wait(
             due_.empty() ? next_tick_ - now : Clock::duration::zero())) {
      if (auto* connection = static_cast<DirectConnection*>(event.data.ptr)) {
        connection->Notice(event.events);
        due_.insert(connection);
      } else {
        RunPosted();
      }
    }
    TakeTurns();
    if (now < next_tick_) continue;
    next_tick_ = now + kTick;
    for (const auto& [connection, owner] : connections_) {
      deadline_&& now > *deadline_ ? connection->Close()
                                   : connection->Tick(now);
      due_.insert(connection);
    }
  }
}

void DirectLoop::TakeTurns() {
  absl::erase_if(due_, [this](DirectConnection* connection) {
    if (connection->TakeTurn()) return false;
    if (connection->done()) load_ -= connections_.erase(connection);
    return true;
  });
}

}  // namespace rowcall
