#ifndef ROWCALL_SERVER_CONNECTIONS_LISTENER_H_
#define ROWCALL_SERVER_CONNECTIONS_LISTENER_H_

#include <functional>
#include <stop_token>
#include <thread>

#include "absl/time/time.h"
#include "server/connections/connections.h"
#include "server/connections/sockets.h"

namespace rowcall {

// A thread that accepts a port's connections, hands them to gRPC and calls
// Connections::Inspect() at intervals. It replaces gRPC's own listener, which
// has no limit on connections and stops for good once it has run out of file
// descriptors.
class Listener {
 public:
  struct Options {
    // A connection is closed if its peer takes no bytes for this long.
    absl::Duration write_timeout;
    // Takes over a connected socket.
    std::function<void(int listening, int connected)> serve;
    // Called after each inspection: often while the process's memory grows.
    std::function<void()> after_inspection;
  };

  // `connections` must outlive the listener.
  Listener(ListeningSockets listening, Connections& connections,
           Options options);

 private:
  void Run(const std::stop_token& stop);
  // Returns false if it must wait for room.
  bool Accept(int listening);

  const ListeningSockets listening_;
  Connections& connections_;
  const Options options_;
  std::jthread thread_;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_CONNECTIONS_LISTENER_H_
