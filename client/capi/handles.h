#ifndef ROWCALL_CLIENT_CAPI_HANDLES_H_
#define ROWCALL_CLIENT_CAPI_HANDLES_H_

#include <cstdint>
#include <forward_list>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "client/capi/settings.h"
#include "core/base/mutex.h"
#include "rowcall/c.h"
#include "rowcall/lookup.h"

namespace rowcall::capi {

struct OpenClient {
  Opened opened;
  std::stop_source closing;
};

// A reply as C sees it, and all that that points to.
struct OwnedReply {
  rowcall_reply view{};
  Reply reply;
  std::forward_list<std::string> key_texts;
  std::string description;
  absl::InlinedVector<rowcall_result, 1> results;
  absl::InlinedVector<const rowcall_result*, 1> result_list;
};

// Owns all that callers have handles to. Handles are looked up here, so that a
// wrong one is an error and not a crash of the host. Thread-safe, and safe to
// fork.
class Handles {
 public:
  static Handles& Get();

  rowcall_client* Add(Opened opened);
  // Calls that have the client already keep it until they end.
  absl::StatusOr<std::shared_ptr<OpenClient>> Find(
      const rowcall_client* handle);
  absl::Status Remove(const rowcall_client* handle);

  const rowcall_reply* Add(std::unique_ptr<OwnedReply> reply);
  absl::Status Remove(const rowcall_reply* handle);

 private:
  void AbandonThreads() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  uintptr_t last_number_ ABSL_GUARDED_BY(mutex_) = 0;
  // Null for a client that a fork has left without its threads.
  absl::flat_hash_map<const rowcall_client*, std::shared_ptr<OpenClient>>
      clients_ ABSL_GUARDED_BY(mutex_);
  // Those clients. Destroying one would wait for its threads for ever.
  std::vector<std::shared_ptr<OpenClient>> abandoned_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<const rowcall_reply*, std::unique_ptr<OwnedReply>>
      replies_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowcall::capi

#endif  // ROWCALL_CLIENT_CAPI_HANDLES_H_
