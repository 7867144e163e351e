#include "core/usage/id_sampler.h"

#include <algorithm>
#include <random>

#include "core/lookup/plan.h"
#include "core/partition/partition.h"

namespace rowcall {
namespace {

constexpr size_t kIdBytes = 16;  // Apart from a key's text.
constexpr size_t kTableBytes = 32;
// Half the room, so that an ordinary period needs no thinning.
constexpr size_t kBytesAPeriod = IdSampler::kMostBytes / 2;
constexpr uint32_t kLongestStride = uint32_t{1} << 31;

uint64_t RandomBelow(uint32_t bound) {
  thread_local uint64_t state = uint64_t{std::random_device()()} << 32;
  return (HashKey(static_cast<int64_t>(++state)) >> 32) * bound >> 32;
}

}  // namespace

void IdSampler::Add(const Plan& plan) {
  size_t ids = 0;
  for (const QueryPlan& query : plan.queries()) ids += query.ids.size();
  const auto stride = static_cast<uint32_t>(std::clamp<size_t>(
      ids / (kBytesAPeriod / kIdBytes), stride_.load(std::memory_order_relaxed),
      kLongestStride));
  size_t next = RandomBelow(stride);
  if (next >= ids) return;

  const MutexLock lock(mutex_);
  for (const QueryPlan& query : plan.queries()) {
    // Another query may have failed before this one learnt of its missing keys.
    const bool known =
        query.settled || query.checked.table->key_type == KeyType::kDense;
    std::vector<SampledId>* list = nullptr;
    for (; next < query.ids.size(); next += stride) {
      const Fate fate = query.fates.empty() ? Fate::kFound : query.fates[next];
      const bool keyed = !query.ids.strings.empty();
      if (!known || fate == Fate::kPadding ||
          (keyed && query.ids.strings[next].size() > kLongestKey)) {
        continue;
      }
      if (list == nullptr) {
        list = &ListOf({plan.model().name, query.checked.table->name});
      }
      Keep({keyed ? Id(std::string(query.ids.strings[next]))
                  : Id(query.ids.integers[next]),
            stride, fate == Fate::kMissing},
           *list);
    }
    next -= query.ids.size();
  }
  Fit();
}

void IdSampler::Add(IdSample sample) {
  const MutexLock lock(mutex_);
  Offer(std::move(sample));
  Fit();
}

IdSample IdSampler::Take(Clock::time_point now) {
  const MutexLock lock(mutex_);
  const double periods = std::max(
      std::chrono::duration<double>(now - std::exchange(taken_, now)) / kPeriod,
      1.0);
  const double excess =
      static_cast<double>(std::exchange(bytes_, 0)) / (periods * kBytesAPeriod);
  stride_ = static_cast<uint32_t>(
      std::clamp<double>(stride_ * excess + 0.5, 1, kLongestStride));
  return std::exchange(sample_, {});
}

void IdSampler::Pause() {
  const MutexLock lock(mutex_);
  stride_ = kLongestStride;
  sample_.clear();
  bytes_ = 0;
}

std::vector<SampledId>& IdSampler::ListOf(const TableName& table) {
  const auto [entry, added] = sample_.try_emplace(table);
  if (added) bytes_ += kTableBytes + table.first.size() + table.second.size();
  return entry->second;
}

void IdSampler::Keep(SampledId id, std::vector<SampledId>& list) {
  const auto* key = std::get_if<std::string>(&id.id);
  bytes_ += kIdBytes + (key != nullptr ? key->size() : 0);
  list.push_back(std::move(id));
}

// An id that weighs less than the stride is kept with the chance that leaves
// its expected weight unchanged.
void IdSampler::Offer(IdSample sample) {
  const uint32_t stride = stride_;
  for (auto& [table, ids] : sample) {
    std::vector<SampledId>* list = nullptr;
    for (SampledId& id : ids) {
      if (stride < kLongestStride && RandomBelow(stride) < id.weight) {
        id.weight = std::max(id.weight, stride);
        if (list == nullptr) list = &ListOf(table);
        Keep(std::move(id), *list);
      }
    }
  }
}

void IdSampler::Fit() {
  while (bytes_ > kMostBytes) {
    stride_ = 2 * std::min<uint32_t>(stride_, kLongestStride / 2);
    bytes_ = 0;
    Offer(std::exchange(sample_, {}));
  }
}

}  // namespace rowcall
