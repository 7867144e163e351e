#ifndef ROWCALL_CLIENT_ROUTER_OBSERVER_H_
#define ROWCALL_CLIENT_ROUTER_OBSERVER_H_

#include <chrono>
#include <cstdint>

namespace rowcall {

// Lets metrics and the load test hear what a Router does with its shards. It is
// called on any thread and under the Router's locks, so each method must be
// quick and must not call the Router.
class RouterObserver {
 public:
  virtual ~RouterObserver() = default;

  virtual void OnShardAnswer(int /*shard*/, int64_t /*ids*/,
                             std::chrono::nanoseconds /*latency*/) {}
  virtual void OnRetry() {}
  virtual void OnHedge() {}
  // A lookup was refused because too much is in flight.
  virtual void OnShed() {}
};

}  // namespace rowcall

#endif  // ROWCALL_CLIENT_ROUTER_OBSERVER_H_
