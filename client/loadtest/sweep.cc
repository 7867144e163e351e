#include "client/loadtest/sweep.h"

#include <algorithm>
#include <utility>

namespace rowcall::loadtest {

bool Sweep::Holds(const Measurement& step) const {
  return step.KeptUp() && step.latency.count() > 0 &&
         step.latency.Percentile(99) <= p99_bound_us &&
         step.ErrorRate() <= max_error_rate;
}

const Measurement* Sweep::Best() const {
  const auto best = std::find_if(steps.rbegin(), steps.rend(),
                                 [this](auto& step) { return Holds(step); });
  return best == steps.rend() ? nullptr : &*best;
}

void Sweep::Run(
    double estimate,
    const std::function<std::optional<Measurement>(double)>& measure) {
  constexpr size_t kMostSteps = 14;
  constexpr double kPrecision = 0.05;
  const double climb = estimate / 5;
  double good = 0;
  std::optional<double> bad;
  while (steps.size() < kMostSteps) {
    if (bad && (*bad - good <= kPrecision * *bad || *bad < climb / 10)) break;
    const double rate =
        bad ? (good + *bad) / 2 : good + std::max(climb, good / 4);
    std::optional<Measurement> step = measure(rate);
    // One hiccup must not end the climb far below the limit.
    if (step && !bad && !Holds(*step)) step = measure(rate);
    if (!step) break;
    if (Holds(*step)) {
      good = rate;
    } else {
      bad = rate;
    }
    steps.push_back(*std::move(step));
  }
  std::ranges::sort(steps, {},
                    [](const Measurement& step) { return step.load.rate; });
}

}  // namespace rowcall::loadtest
