#ifndef ROWCALL_CLIENT_LOADTEST_SWEEP_H_
#define ROWCALL_CLIENT_LOADTEST_SWEEP_H_

#include <functional>
#include <optional>
#include <vector>

#include "client/loadtest/recorder.h"

namespace rowcall::loadtest {

// The search for the highest rate that keeps p99 within a bound.
struct Sweep {
  double p99_bound_us = 0;
  double max_error_rate = 0;
  std::vector<Measurement> steps;  // By rising rate.

  // Whether a step was within both bounds and kept up with its rate.
  bool Holds(const Measurement& step) const;

  // The fastest step that held; null if none did.
  const Measurement* Best() const;

  // Raises the rate towards and past `estimate`, in requests a second, until a
  // step fails twice, then bisects. Stops early if `measure` returns nothing.
  void Run(double estimate,
           const std::function<std::optional<Measurement>(double)>& measure);
};

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_SWEEP_H_
