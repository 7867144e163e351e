#ifndef ROWCALL_SERVER_FRONTEND_H_
#define ROWCALL_SERVER_FRONTEND_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/router/cluster_router.h"
#include "core/table/catalog.h"
#include "rowcall/description.h"
#include "rowcall/lookup.h"
#include "server/options.h"

namespace grpc {
class ServerBuilder;
class ServerContext;
}  // namespace grpc

namespace rowcall {

// Hears what the services do, on the request threads.
class FrontendObserver {
 public:
  virtual ~FrontendObserver() = default;

  // A public lookup has ended. Names in `request` are the caller's, and are
  // known to exist only if `reply` is OK.
  virtual void OnLookup(const Request& request,
                        const absl::StatusOr<Reply>& reply,
                        std::chrono::nanoseconds latency) = 0;

  // A call from a router to this shard has ended.
  virtual void OnShardCall(absl::StatusCode code,
                           std::chrono::nanoseconds latency) = 0;

  // Such a call has read `ids` ids of a table, which lacks `missing` of them.
  virtual void OnShardQuery(const ModelInfo& model, const TableInfo& table,
                            int64_t ids, int64_t missing) = 0;

  // A call of either kind was refused or dropped for overload.
  virtual void OnShed() = 0;
};

// EmbeddingService and ShardService, and the threads that run them.
class Frontend {
 public:
  // What these refer to must outlive the frontend.
  struct Dependencies {
    const ServerOptions& options;
    Catalog& catalog;
    ClusterRouter& router;
    FrontendObserver& observer;
    std::function<absl::Status(const grpc::ServerContext&)> authorize;
  };

  // Adds the services, their queues and their message limits to `builder`.
  static std::unique_ptr<Frontend> Register(grpc::ServerBuilder& builder,
                                            Dependencies dependencies);

  virtual ~Frontend() = default;

  // Call once the gRPC server has started.
  virtual void Start() = 0;

  // Ends routers' streams once their calls are answered. Call before the gRPC
  // server's Shutdown(), which would otherwise wait for them.
  virtual void CloseStreams() = 0;

  // Joins the threads. Call after Shutdown(), and before destroying the server.
  virtual void Stop() = 0;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_FRONTEND_H_
