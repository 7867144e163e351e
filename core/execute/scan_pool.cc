#include "core/execute/scan_pool.h"

#include <algorithm>
#include <utility>

#include "core/base/advice.h"
#include "core/base/assert.h"
#include "core/base/reason.h"
#include "core/base/status.h"
#include "core/execute/cost.h"

namespace rowcall {

std::shared_ptr<Scans> Scans::Create(std::span<const ShardQuery> queries,
                                     const ModelInfo& model) {
  const auto scans = std::make_shared<Scans>();
  for (const ShardQuery& query : queries) {
    scans->scans_.push_back(
        {query.ranks() ? Scan::Create(model.tables[query.table], query)
                       : nullptr,
         query.table});
  }
  return Own(scans);
}

int64_t Scans::MostBytes(std::span<const ShardQuery> queries,
                         const ModelInfo& model) {
  int64_t bytes = 0;
  for (const ShardQuery& query : queries) {
    if (query.ranks())
      bytes += Scan::MostBytes(model.tables[query.table], query);
  }
  return bytes;
}

void Scans::Start(const Snapshot& snapshot, Terms terms, ScanPool* pool,
                  const std::stop_token& stop) {
  ROWCALL_ASSERT(!started_);
  started_ = true;
  Agree(std::move(terms));
  for (Entry& entry : scans_) {
    if (entry.scan == nullptr) continue;
    const TableShard& shard = *snapshot.tables[entry.table];
    if (shard.disk() != nullptr) {
      return Fail(
          InvalidArgument("table {} is on disk, and top-k needs it in memory{}",
                          Quote(snapshot.model->tables[entry.table].name),
                          Advise(&Wording::keep_in_memory,
                                 snapshot.model->tables[entry.table].name)));
    }
    entry.stretches = entry.scan->Begin(shard);
    stretches_ += entry.stretches;
  }
  untaken_ = stretches_;
  if (pool != nullptr) {
    absl::Status added = pool->Add(shared_from_this());
    if (!added.ok()) Fail(std::move(added));
    return;
  }
  while (const std::optional<Step> step = Take(Clock::now())) {
    Run(*step);
    if (stop.stop_requested()) Fail(Cancelled("the lookup was cancelled"));
  }
}

absl::Status Scans::Outcome() const {
  RETURN_IF_ERROR(status());
  size_t bytes = 0;
  for (const Entry& entry : scans_) {
    if (entry.scan != nullptr) bytes += entry.scan->found().key_text.size();
  }
  return CheckKeyText(bytes, kMostRanked);
}

void Scans::Fail(absl::Status error) {
  const MutexLock lock(mutex_);
  if (StartStep({}, "")) EndStep(std::move(error), false);
}

std::optional<Scans::Step> Scans::Take(Clock::time_point now) {
  const MutexLock lock(mutex_);
  if (untaken_ == 0 || !StartStep(now, "during the scan")) return std::nullopt;
  --untaken_;
  while (next_stretch_ == scans_[next_query_].stretches) {
    ++next_query_;
    next_stretch_ = 0;
  }
  return Step{scans_[next_query_].scan.get(), next_stretch_++};
}

void Scans::Run(Step step) {
  absl::Status status = step.scan->Run(step.stretch);
  const MutexLock lock(mutex_);
  EndStep(std::move(status), untaken_ == 0);
}

ScanPool::ScanPool(int threads) : size_(threads) {
  threads_.reserve(threads);
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Work(); });
}

ScanPool::~ScanPool() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  wanted_.notify_all();
}

int ScanPool::UsableThreads(Clock::time_point now) const {
  return now < shared_until_.load() ? std::max(size_ / 2, 1) : size_;
}

absl::Status ScanPool::Add(std::shared_ptr<Scans> scans) {
  const Clock::time_point now = Clock::now();
  const MutexLock lock(mutex_);
  // Each of the others gets a stretch for each of this one's.
  size_t ahead = 0;
  for (const std::shared_ptr<Scans>& other : waiting_) {
    if (!other->done())
      ahead += std::min<size_t>(other->untaken_, scans->stretches_);
  }
  RETURN_IF_ERROR(CheckQueueWait(stretch_time_ * ahead / UsableThreads(now),
                                 scans->deadline() - now));
  waiting_.push_back(std::move(scans));
  wanted_.notify_one();
  return absl::OkStatus();
}

void ScanPool::Work() {
  const MutexLock lock(mutex_);
  while (!stopping_) {
    const Clock::time_point now = Clock::now();
    // A thread that is working wakes another whenever there is room for it.
    if (waiting_.empty() || working_ >= UsableThreads(now)) {
      mutex_.Wait(wanted_);
      continue;
    }
    std::shared_ptr<Scans> scans = std::move(waiting_.front());
    waiting_.pop_front();
    const std::optional<Scans::Step> step = scans->Take(now);
    if (!step) continue;
    // A scan's first stretch prepares for the others, and may take long.
    const bool is_first = step->stretch == 0;
    if (!is_first && scans->untaken_ > 0) waiting_.push_back(scans);
    if (++working_ < UsableThreads(now) && !waiting_.empty())
      wanted_.notify_one();
    mutex_.unlock();
    scans->Run(*step);
    if (!is_first || scans->untaken_ == 0) scans = nullptr;
    // A loop that was woken on this core would wait out the thread's time
    // slice.
    if (now < shared_until_.load()) std::this_thread::yield();
    mutex_.lock();
    --working_;
    if (scans != nullptr) waiting_.push_back(std::move(scans));
    const Clock::duration took = std::min<Clock::duration>(
        Clock::now() - now, std::chrono::nanoseconds(kTurnCost));
    stretch_time_ += (took - stretch_time_) / 32;
  }
}

}  // namespace rowcall
