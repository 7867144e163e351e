#ifndef ROWCALL_SERVER_OBSERVER_H_
#define ROWCALL_SERVER_OBSERVER_H_

#include <chrono>
#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "rowcall/description.h"
#include "rowcall/lookup.h"

namespace rowcall {

// Lets the metrics hear what the services do. It is called on the request
// threads.
class ServiceObserver {
 public:
  virtual ~ServiceObserver() = default;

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

  // Routers have opened or closed streams of that transport.
  virtual void OnRouterStreams(std::string_view transport, int change) = 0;

  // A call of either kind was refused or dropped for overload.
  virtual void OnShed() = 0;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_OBSERVER_H_
