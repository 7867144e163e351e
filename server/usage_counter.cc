#include "server/usage_counter.h"

#include <algorithm>
#include <utility>

namespace rowcall {

void UsageCounter::Tick(Clock::time_point now) {
  const MutexLock lock(mutex_);
  if (now >= counted_ + IdSampler::kPeriod) Count(now);
}

Clock::duration UsageCounter::AddTo(Usage& usage, Clock::time_point now) {
  const MutexLock lock(mutex_);
  Count(now);
  usage.Add(previous_);
  usage.Add(present_);
  return now - since_;
}

void UsageCounter::Count(Clock::time_point now) {
  counted_ = now;
  if (now >= epoch_ + kEpoch) {
    previous_ = std::exchange(present_, {});
    since_ = std::exchange(epoch_, now);
  }
  IdSample sample = sampler_.Take(now);
  const std::shared_ptr<const Report> report = catalog_.report();
  std::erase_if(sample, [&](const auto& entry) {
    const TableName& name = entry.first;
    return std::ranges::none_of(report->versions, [&](const auto& model) {
      return model->name == name.first &&
             std::ranges::binary_search(model->tables, name.second, {},
                                        &TableInfo::name);
    });
  });
  if (!sample.empty()) present_.Add(sample);
}

}  // namespace rowcall
