// What the benchmark's client needs of each system that it measures.

#ifndef ROWCALL_TESTS_BENCH_PEERS_CALLER_H_
#define ROWCALL_TESTS_BENCH_PEERS_CALLER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/loadtest/histogram.h"
#include "client/loadtest/recorder.h"
#include "rowcall/lookup.h"
#include "rowcall/router.h"

namespace rowcall::bench {

// One request in flight, reused for the next. One thread has it at a time.
struct Call {
  Request request;
  int64_t ids = 0;
  loadtest::Clock::time_point start;
  std::vector<float> out;  // Room for every query's result, end to end.

  int64_t rows_done = 0;
  loadtest::Histogram latency;
};

// Hands out the work and keeps the clock. Thread-safe.
class Loop {
 public:
  virtual ~Loop() = default;

  // Makes `call` the next request, once that is due. False if the run is over.
  virtual bool Next(Call& call) = 0;

  // Takes the answer, which by default is in `call.out`.
  virtual void Done(Call& call, const Reply* reply = nullptr) = 0;
};

// Keeps all the calls in flight until the loop ends. Each thread runs it with
// calls of its own.
using Caller = std::function<absl::Status(Loop&, std::span<Call>)>;

// Rowcall, through the Router or the stock stub of the public API.
absl::StatusOr<Caller> RouterCaller(const Router::Options& options);
absl::StatusOr<Caller> PublicCaller(const std::string& target);

// The peers in this folder. Their rows are float32.
Caller PlainCaller(int port, size_t dim);
Caller TcpCaller(int port);

}  // namespace rowcall::bench

#endif  // ROWCALL_TESTS_BENCH_PEERS_CALLER_H_
