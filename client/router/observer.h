#ifndef ROWCALL_CLIENT_ROUTER_OBSERVER_H_
#define ROWCALL_CLIENT_ROUTER_OBSERVER_H_

#include <chrono>
#include <cstdint>

namespace rowcall {

// Hears what a Router does with its shards. Called on any thread and under the
// Router's locks, so each method must be quick and must not call the Router.
class RouterObserver {
 public:
  virtual ~RouterObserver() = default;

  virtual void OnShardAnswer(int shard, int64_t ids,
                             std::chrono::nanoseconds latency) = 0;
  virtual void OnRetry() = 0;
  virtual void OnHedge() = 0;
  // A call was refused because too much is in flight.
  virtual void OnShed() {}
};

}  // namespace rowcall

#endif  // ROWCALL_CLIENT_ROUTER_OBSERVER_H_
