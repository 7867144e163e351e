#ifndef ROWCALL_SERVER_HEALTH_H_
#define ROWCALL_SERVER_HEALTH_H_

#include <memory>

namespace grpc {
class ServerBuilder;
}

namespace rowcall {

// grpc.health.v1.Health. "liveness" is serving for as long as the process
// answers; "" and the names of Rowcall's services follow readiness.
// Thread-safe, and must outlive the servers that it was added to.
//
// gRPC's own implementation is not used because it starts threads that compete
// with the request threads for the sockets.
class Health {
 public:
  static std::unique_ptr<Health> Create();

  virtual ~Health() = default;

  virtual void AddTo(grpc::ServerBuilder& builder) = 0;
  virtual void SetReady(bool ready) = 0;

  // Ends Watch calls, which would hold up a server's shutdown.
  virtual void EndWatches() = 0;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_HEALTH_H_
