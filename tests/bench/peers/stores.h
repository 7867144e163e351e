// Key-value stores, through the leanest client that their protocols allow. A
// row is a value under a five-byte key, and row `i` is on instance `i % n`.

#ifndef ROWCALL_TESTS_BENCH_PEERS_STORES_H_
#define ROWCALL_TESTS_BENCH_PEERS_STORES_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "rowcall/description.h"
#include "tests/bench/peers/caller.h"

namespace rowcall::bench {

struct Store {
  bool memcached = false;  // Otherwise Redis's protocol, which is Valkey's too.
  std::string host;
  std::vector<int> ports;
  // Float32 rows, all of one width. Query `i` of a request reads table `i`.
  std::vector<TableInfo> tables;
};

// Fills table `i` with the rows that `rowcall create --seed i` makes.
absl::Status FillStore(const Store& store);

// Fetches `chunk` keys a command and pipelines the commands. Sums bags straight
// from the receive buffer.
Caller StoreCaller(Store store, size_t chunk);

}  // namespace rowcall::bench

#endif  // ROWCALL_TESTS_BENCH_PEERS_STORES_H_
