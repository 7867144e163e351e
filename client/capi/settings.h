#ifndef ROWCALL_CLIENT_CAPI_SETTINGS_H_
#define ROWCALL_CLIENT_CAPI_SETTINGS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "rowcall/lookup.h"

namespace rowcall::capi {

struct Opened {
  std::unique_ptr<Client> client;
  absl::Duration timeout;  // For requests that have none.
  bool has_threads;        // Which a fork leaves behind.
};

// Makes the Router or Engine that rowcall_open()'s settings ask for.
absl::StatusOr<Opened> Open(const char* const* settings);

}  // namespace rowcall::capi

#endif  // ROWCALL_CLIENT_CAPI_SETTINGS_H_
