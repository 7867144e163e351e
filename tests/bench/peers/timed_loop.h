#ifndef ROWCALL_TESTS_BENCH_PEERS_TIMED_LOOP_H_
#define ROWCALL_TESTS_BENCH_PEERS_TIMED_LOOP_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/loadtest/expected_rows.h"
#include "client/loadtest/traffic.h"
#include "tests/bench/peers/caller.h"

namespace rowcall::bench {

struct Trial {
  int threads = 1;
  int depth = 1;    // Calls that each thread keeps in flight.
  double rate = 0;  // Requests a second, for a depth of 1; 0 for a closed loop.
  absl::Duration duration =
      absl::Seconds(1);   // After a fifth of it to warm up.
  std::vector<int> pids;  // The servers, whose CPU time counts too.
  bool use_out = true;    // Whether queries name a buffer for their result.
  bool check = false;     // Verify every reply, which spoils the timing.
};

// Runs the trial and returns its figures as one line of JSON.
absl::StatusOr<std::string> RunTrial(const Trial& trial, const Caller& caller,
                                     const loadtest::Traffic& traffic,
                                     const loadtest::ExpectedTables& tables);

}  // namespace rowcall::bench

#endif  // ROWCALL_TESTS_BENCH_PEERS_TIMED_LOOP_H_
