#ifndef ROWCALL_CORE_USAGE_ID_SAMPLER_H_
#define ROWCALL_CORE_USAGE_ID_SAMPLER_H_

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "core/base/clock.h"
#include "core/base/mutex.h"
#include "rowcall/lookup.h"

namespace rowcall {

class Plan;

// A model's name, and that of one of its tables.
using TableName = std::pair<std::string, std::string>;

struct SampledId {
  Id id;
  uint32_t weight = 1;  // How many ids it stands for.
  bool missed = false;
};

using IdSample = std::map<TableName, std::vector<SampledId>>;

// Keeps a fair sample of the ids that are looked up, at a cost that does not
// grow with the load: about 80,000 integers a second, or all if there are
// fewer.
//
// Routers sample, because shards never see most repeats within a query, nor the
// ids outside a dense table. Thread-safe.
class IdSampler {
 public:
  // How often Take() should be called.
  static constexpr std::chrono::milliseconds kPeriod{50};
  // No sample's encoding is larger.
  static constexpr size_t kMostBytes = size_t{128} << 10;
  static constexpr size_t kLongestKey = 1024;  // Longer ones are not counted.

  // A lookup that was answered, or that failed for a missing id.
  void Add(const Plan& plan);
  // What another sampler took.
  void Add(IdSample sample);

  IdSample Take(Clock::time_point now);
  // Discards the sample, and takes next to nothing until the next Take().
  void Pause();

 private:
  std::vector<SampledId>& ListOf(const TableName& table)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Keep(SampledId id, std::vector<SampledId>& list)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Offer(IdSample sample) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Fit() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // One id in this many is taken. It changes only under the lock.
  std::atomic<uint32_t> stride_ = 1;

  Mutex mutex_;
  IdSample sample_ ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  Clock::time_point taken_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_USAGE_ID_SAMPLER_H_
