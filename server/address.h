#ifndef ROWCALL_SERVER_ADDRESS_H_
#define ROWCALL_SERVER_ADDRESS_H_

#include <string>

#include "absl/status/statusor.h"

namespace rowcall {

enum class Reach : bool { kLoopback, kNetwork };

// Tries out listening on HOST:PORT, and says who could connect. The error gives
// the system's reason, which gRPC and the metrics server keep to themselves.
absl::StatusOr<Reach> TryListening(const std::string& address);

}  // namespace rowcall

#endif  // ROWCALL_SERVER_ADDRESS_H_
