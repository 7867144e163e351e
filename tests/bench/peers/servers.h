// Two peers that serve one table of float32 rows until they are killed. Both
// trust their callers' ids, as only a benchmark may.

#ifndef ROWCALL_TESTS_BENCH_PEERS_SERVERS_H_
#define ROWCALL_TESTS_BENCH_PEERS_SERVERS_H_

#include <cstddef>
#include <span>

#include "absl/status/status.h"

namespace rowcall::bench {

// A synchronous gRPC service that returns `repeated float`: what one would
// write first.
absl::Status ServePlain(int port, std::span<const float> table, size_t dim);

// Reads ids from a bare socket and writes their rows to it: the least that any
// server could do.
absl::Status ServeTcp(int port, std::span<const float> table, size_t dim);

}  // namespace rowcall::bench

#endif  // ROWCALL_TESTS_BENCH_PEERS_SERVERS_H_
