#ifndef ROWCALL_CLIENT_ROUTER_DISPATCHER_H_
#define ROWCALL_CLIENT_ROUTER_DISPATCHER_H_

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "client/router/budget.h"
#include "client/router/call.h"
#include "client/router/link.h"
#include "client/router/membership.h"
#include "client/router/observer.h"
#include "net/transport/transport.h"

namespace rowcall {

// Gets calls' legs answered over one link to each server: it picks replicas,
// retries, hedges, and has a call start over when the cluster has moved on.
// Not thread-safe.
class Dispatcher final : private Link::Owner {
 public:
  struct Options {
    // One of a router's dispatchers passes its servers' reports on.
    bool reports = false;
    RouterObserver* observer = nullptr;
    // Told when a call has no open legs left.
    std::function<void(Call&)> on_idle;
  };

  Dispatcher(Membership& membership, Transport& transport, Options options);

  // Sends the call's legs, or sets its `restart_at`. With `hold`, they wait for
  // Flush(), so that other calls can share their messages.
  void Send(Call& call, Clock::time_point now, bool hold);
  void Flush();

  // Sets `restart_at` if a connection that could help is being made.
  bool AwaitConnections(Call& call, Clock::time_point now);

  // Sends the hedges that are due, and returns when the next one is.
  Clock::time_point Hedge(Call& call, Clock::time_point now);

  // Withdraws the open legs.
  void Withdraw(Call& call);

  // Fails the open legs with DEADLINE_EXCEEDED, naming their servers.
  void Expire(Call& call);

  // Keeps the links up. Returns whether one is timing a ping, for which events
  // must be taken as they come.
  bool Tick(Clock::time_point now);

 private:
  struct Choice {
    Link* link = nullptr;
    int candidates = 0;
    Clock::duration least_latency{};
  };

  void OnReport(const Link& link,
                absl::StatusOr<std::shared_ptr<const Report>> news) override;
  void OnEnded(Link& link, const Attempt& attempt,
               absl::StatusOr<Answer> answer) override;

  void Refresh();
  void RemoveStaleLinks();
  Choice Choose(const Leg& leg);
  absl::Status Try(Leg& leg, const Choice& choice, Clock::time_point now,
                   bool hold = false);
  void OnFailed(Leg& leg, absl::Status status);
  bool Postpone(Call& call, Clock::time_point now);
  void Close(Leg& leg, absl::Status status);

  Membership& membership_;
  Transport& transport_;
  const Options options_;

  std::shared_ptr<const ClusterView> view_;
  std::map<std::string, Link> links_;  // By address.
  std::vector<Link*> member_links_;    // As `view_->members`; null for some.
  size_t turn_ = 0;

  Budget retries_{0.2, 2048};
  Budget hedges_{0.05, 128};
};

}  // namespace rowcall

#endif  // ROWCALL_CLIENT_ROUTER_DISPATCHER_H_
