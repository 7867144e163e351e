// What the handlers of both services share.

#ifndef ROWCALL_SERVER_SERVICES_CONTEXT_H_
#define ROWCALL_SERVER_SERVICES_CONTEXT_H_

#include <atomic>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "core/base/worker_pool.h"
#include "rowcall/v1/embedding.grpc.pb.h"
#include "rowcall/v1/shard.grpc.pb.h"
#include "server/frontend.h"
#include "server/services/admission.h"

namespace rowcall {

// Methods take and give raw bytes, so that rows are never copied into messages.
struct ServiceContext : Frontend::Dependencies {
  explicit ServiceContext(Frontend::Dependencies dependencies)
      : Frontend::Dependencies(std::move(dependencies)),
        public_admission(options.max_calls_in_flight,
                         options.max_bytes_in_flight),
        shard_admission(options.max_calls_in_flight,
                        options.max_bytes_in_flight),
        workers(options.threads) {}

  v1::EmbeddingService::WithRawMethod_Lookup<
      v1::EmbeddingService::WithRawMethod_Describe<
          v1::EmbeddingService::Service>>
      public_service;
  v1::ShardService::WithRawMethod_Exchange<v1::ShardService::Service>
      shard_service;

  // Public calls wait for other servers' shard calls. If the two shared a
  // bound, servers full of the first kind would refuse each other the second.
  Admission public_admission;
  Admission shard_admission;

  WorkerPool workers;  // Decodes and plans large public requests.
  std::atomic<bool> closing{false};
};

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message())};
}

}  // namespace rowcall

#endif  // ROWCALL_SERVER_SERVICES_CONTEXT_H_
