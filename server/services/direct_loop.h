#ifndef ROWCALL_SERVER_SERVICES_DIRECT_LOOP_H_
#define ROWCALL_SERVER_SERVICES_DIRECT_LOOP_H_

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/base/mutex.h"
#include "server/services/direct_connection.h"

namespace rowcall {

// A thread that serves direct connections, giving each a turn while it has
// work. It is to them what an EventLoop is to RPCs. Unlike one of those, it is
// never woken for another loop's socket, so an idle one costs nothing.
// Thread-safe.
class DirectLoop {
 public:
  DirectLoop(ServiceContext& context, Connections& connections, Epoll epoll);

  // Takes over a connection. Not after Stop().
  void Serve(Descriptor socket);
  int load() const { return load_.load(); }  // Its connections.

  // Has the connections tick now.
  void Nudge();

  // Ends the thread once its connections have ended, and closes those that are
  // left at the deadline. Call both before the loop is destroyed.
  void Stop(Clock::time_point deadline);
  void Join() { thread_.join(); }

 private:
  void Post(std::function<void()> step);
  void Run();
  void RunPosted();
  void TakeTurns();

  Epoll epoll_;
  DirectConnection::Shared shared_;
  std::atomic<int> load_ = 0;

  Mutex mutex_;
  std::vector<std::function<void()>> posted_ ABSL_GUARDED_BY(mutex_);

  // Only the loop's thread uses these.
  absl::flat_hash_map<DirectConnection*, std::unique_ptr<DirectConnection>>
      connections_;
  absl::flat_hash_set<DirectConnection*> due_;  // For a turn.
  Clock::time_point next_tick_;
  std::optional<Clock::time_point> deadline_;

  std::thread thread_;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_SERVICES_DIRECT_LOOP_H_
