#ifndef ROWCALL_CLIENT_ROUTER_DISPATCHER_H_
#define ROWCALL_CLIENT_ROUTER_DISPATCHER_H_

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "client/router/budget.h"
#include "client/router/link.h"
#include "client/router/membership.h"
#include "client/router/observer.h"
#include "client/router/running_lookup.h"
#include "core/usage/id_sampler.h"
#include "net/transport/transport.h"

namespace rowcall {

// A lane's policy towards replicas. It keeps a Link to each server, picks the
// one that a call goes to, retries and hedges, and postpones a lookup when
// waiting for a connection or a newer version would help. Not thread-safe.
class Dispatcher final : private Link::Owner {
 public:
  struct Options {
    // One of a router's dispatchers passes its servers' reports on.
    bool reports = false;
    IdSampler* sampler = nullptr;  // To send to the servers in turn.
    RouterObserver& observer;
    // Told when a lookup has no open calls left.
    std::function<void(RunningLookup&)> on_idle;
  };

  Dispatcher(Membership& membership, Transport& transport, Options options);

  // Sends the lookup's calls, or postpones it. With `hold`, they wait for
  // Flush(), so that other lookups can share their messages.
  void Send(RunningLookup& lookup, Clock::time_point now, bool hold);
  void Flush();

  // Postpones it if a connection that could help is being made.
  bool AwaitConnections(RunningLookup& lookup, Clock::time_point now);

  // Postpones it if another replica could answer its failed local call.
  void Reroute(RunningLookup& lookup, Clock::time_point now);
  // Sends the hedges that are due, and returns when the next one is.
  Clock::time_point Hedge(RunningLookup& lookup, Clock::time_point now);

  // Withdraws the open calls.
  void Withdraw(RunningLookup& lookup);

  // Fails the open calls with DEADLINE_EXCEEDED, naming their servers.
  void Expire(RunningLookup& lookup);

  // Keeps the links up. Returns whether one is timing a ping, for which events
  // must be taken as they come.
  bool Tick(Clock::time_point now);

 private:
  struct Choice {
    Link* link = nullptr;
    bool from_disk = false;  // Whether the call would read its server's disk.
    int candidates = 0;
    Clock::duration least_latency{};
  };

  void OnReport(const Link& link,
                absl::StatusOr<std::shared_ptr<const Report>> news) override;
  void OnEnded(Link& link, RemoteCall& call, absl::Status status) override;

  void Refresh();
  void RemoveStaleLinks();
  void SendSample(Clock::time_point now);
  Choice Choose(RemoteCall& call);
  absl::Status Try(RemoteCall& call, const Choice& choice,
                   Clock::time_point now, bool hold = false);
  void OnFailed(RemoteCall& call, absl::Status status);
  bool Postpone(RunningLookup& lookup, Clock::time_point now);
  void Close(RemoteCall& call, absl::Status status);

  Membership& membership_;
  Transport& transport_;
  const Options options_;

  std::shared_ptr<const ClusterView> view_;
  std::map<std::string, Link> links_;  // By address.
  std::vector<Link*> member_links_;    // As `view_->members`; null for some.
  size_t turn_ = 0;
  size_t sample_turn_ = 0;
  Clock::time_point next_sample_;

  Budget retries_{0.2, 2048};
  Budget hedges_{0.05, 128};
};

}  // namespace rowcall

#endif  // ROWCALL_CLIENT_ROUTER_DISPATCHER_H_
