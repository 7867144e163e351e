#ifndef ROWCALL_SERVER_SERVICES_CONTEXT_H_
#define ROWCALL_SERVER_SERVICES_CONTEXT_H_

#include <atomic>

#include "core/base/memory_budget.h"
#include "core/base/worker_pool.h"
#include "server/admission.h"
#include "server/services/rpc_server.h"

namespace rowcall {

// What the RPCs of all services share.
struct ServiceContext : RpcServer::Dependencies {
  explicit ServiceContext(const RpcServer::Dependencies& dependencies)
      : RpcServer::Dependencies(dependencies) {}

  // Public lookups wait for other servers' shard calls. If the two shared a
  // bound, servers full of the first kind would refuse each other the second.
  Admission public_admission{memory, options.max_calls_in_flight,
                             options.max_bytes_in_flight};
  Admission shard_admission{memory, options.max_calls_in_flight,
                            options.max_bytes_in_flight};
  Admission usage_admission{memory, /*max_calls=*/16,
                            options.max_bytes_in_flight};
  MemoryAccount messages{memory};  // For what belongs to no admitted call.

  // These open large messages. Routers' do not queue behind the public's, or
  // their streams would fall silent.
  WorkerPool public_workers{options.threads};
  WorkerPool shard_workers{options.threads};
  WorkerPool usage_worker{1};  // Asks peers for their sketches.

  std::atomic<bool> ready{false};
  std::atomic<int> watches{0};  // Of the health service.
  std::atomic<bool> closing{false};
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_SERVICES_CONTEXT_H_
