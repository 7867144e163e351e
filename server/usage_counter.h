#ifndef ROWCALL_SERVER_USAGE_COUNTER_H_
#define ROWCALL_SERVER_USAGE_COUNTER_H_

#include <chrono>

#include "core/base/clock.h"
#include "core/base/mutex.h"
#include "core/table/catalog.h"
#include "core/usage/id_sampler.h"
#include "core/usage/sketch.h"

namespace rowcall {

// Counts the ids that routers send a shard server, and that its own router
// samples. All of them pass through one more sampler, so that the counting
// costs no more with a thousand routers than with one. Thread-safe.
class UsageCounter {
 public:
  // It remembers the present one and the one before.
  static constexpr std::chrono::minutes kEpoch{10};

  // Only the tables in `catalog` are counted. It must outlive the counter.
  UsageCounter(const Catalog& catalog, Clock::time_point now)
      : catalog_(catalog), counted_(now), epoch_(now), since_(now) {}

  IdSampler& sampler() { return sampler_; }

  // Counts what has been sampled, if that is due. Call it often.
  void Tick(Clock::time_point now);

  // Adds all that it remembers to `usage`, and returns how long that covers.
  Clock::duration AddTo(Usage& usage, Clock::time_point now);

 private:
  void Count(Clock::time_point now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Catalog& catalog_;
  IdSampler sampler_;

  Mutex mutex_;
  Usage present_ ABSL_GUARDED_BY(mutex_);
  Usage previous_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point counted_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point epoch_ ABSL_GUARDED_BY(mutex_);  // When `present_` began.
  Clock::time_point since_ ABSL_GUARDED_BY(mutex_);  // When `previous_` did.
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_USAGE_COUNTER_H_
