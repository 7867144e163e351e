#ifndef ROWCALL_SERVER_CONNECTIONS_LISTENER_H_
#define ROWCALL_SERVER_CONNECTIONS_LISTENER_H_

#include <functional>
#include <map>
#include <stop_token>
#include <thread>

#include "absl/time/time.h"
#include "net/transport/epoll.h"
#include "server/connections/connections.h"
#include "server/connections/sockets.h"

namespace rowcall {

// A thread that accepts a port's connections, hands each to gRPC or to the
// direct transport, and calls Connections::Inspect() at intervals. It replaces
// gRPC's own listener, which has no limit on connections and stops for good
// once it has run out of file descriptors.
class Listener {
 public:
  struct Options {
    // A connection is closed if its peer takes no bytes for this long.
    absl::Duration write_timeout;
    // These take over a connected socket. If the second is set, a connection's
    // first byte decides between them.
    std::function<void(int listening, int connected)> serve_grpc;
    std::function<void(Descriptor connected)> serve_direct;
    // Called after each inspection: often while the process's memory grows.
    std::function<void()> after_inspection;
  };

  // `connections` must outlive the listener.
  Listener(ListeningSockets listening, Connections& connections, Epoll epoll,
           Options options);

 private:
  // A connection that has sent nothing yet.
  struct Undecided {
    Descriptor socket;
    int listening;
    Clock::time_point deadline;
  };

  void Run(const std::stop_token& stop);
  // Returns false if it must wait for room.
  bool Accept(int listening);
  void Decide(Undecided& connection);
  void CloseSilent(Clock::time_point now);

  const ListeningSockets listening_;
  Connections& connections_;
  Epoll epoll_;
  const Options options_;
  std::map<int, Undecided> undecided_;  // By descriptor.
  std::jthread thread_;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_CONNECTIONS_LISTENER_H_
