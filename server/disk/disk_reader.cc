#include "server/disk/disk_reader.h"

#include <algorithm>
#include <utility>

#include "core/base/reason.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

constexpr int kBlockingThreads = 32;
// After this many reads, a lookup goes to the back of the queue.
constexpr size_t kReadsAtAStretch = 1024;
// Of one thread's buffers, which only very wide rows fill.
constexpr size_t kMostBytesInFlight = size_t{2} << 20;
// Cancelled lookups stay in the queue of a device that has hung.
constexpr size_t kMostWaiting = size_t{1} << 14;
// A sound device may pause for this long.
constexpr std::chrono::milliseconds kLongestPause{100};

}  // namespace

// One read, from the queue to its delivery.
struct DiskReader::Flight : ReadQueue::Request {
  std::shared_ptr<BlockReads> reads;
  BlockReads::Read read;
  std::unique_ptr<Sector[]> buffer;
  Clock::time_point started;
};

// One thread's loop, which keeps its ReadQueue full.
class DiskReader::Worker {
 public:
  Worker(DiskReader& reader, std::unique_ptr<ReadQueue> queue)
      : reader_(reader), flights_(queue->depth()), queue_(std::move(queue)) {
    for (Flight& flight : flights_) idle_.push_back(&flight);
  }

  void Run() {
    std::vector<ReadQueue::Request*> ended;
    while (Fill()) {
      queue_->Exchange(fresh_, ended);
      fresh_.clear();
      const Clock::time_point now = Clock::now();
      for (auto* request : ended) Land(static_cast<Flight&>(*request), now);
      ended.clear();
    }
  }

 private:
  // Sleeps while there is nothing to do. Returns false when it is time to stop.
  bool Fill() {
    const MutexLock lock(reader_.mutex_);
    if (landed_ > 0) reader_.last_heard_ = Clock::now();
    reader_.in_flight_ -= std::exchange(landed_, 0);
    for (;; reader_.mutex_.Wait(reader_.wanted_)) {
      const Clock::time_point now = Clock::now();
      while (!idle_.empty() && bytes_ < kMostBytesInFlight &&
             reader_.Take(*idle_.back(), now)) {
        bytes_ += idle_.back()->out.size();
        fresh_.push_back(idle_.back());
        idle_.pop_back();
      }
      if (!reader_.waiting_.empty()) reader_.wanted_.notify_one();
      if (idle_.size() < flights_.size()) return true;
      if (reader_.stopping_) return false;
    }
  }

  void Land(Flight& flight, Clock::time_point now) {
    const absl::Status verdict =
        flight.reads->Finish(flight.read, flight.buffer.get(), flight.result);
    if (absl::IsAborted(verdict)) return fresh_.push_back(&flight);
    reader_.Report(verdict, flight.started, now);
    bytes_ -= flight.out.size();
    flight.reads = nullptr;
    if (flight.out.size() > kSectorBytes) flight = {};
    idle_.push_back(&flight);
    ++landed_;
  }

  DiskReader& reader_;
  std::vector<Flight> flights_;
  const std::unique_ptr<ReadQueue> queue_;
  std::vector<Flight*> idle_;
  std::vector<ReadQueue::Request*> fresh_;
  size_t bytes_ = 0;
  int landed_ = 0;  // Since Fill().
};

DiskReader::Queues DiskReader::ChooseQueues(const Disk& disk, int threads) {
  Queues queues;
  absl::Status status =
      disk.direct()
          ? absl::OkStatus()
          : FailedPrecondition("the file system of {} refuses direct reads",
                               Quote(disk.options().directory));
  while (status.ok() && std::ssize(queues) < std::clamp(threads / 4, 1, 8)) {
    auto queue = NewAioQueue();
    status = queue.status();
    if (queue.ok()) queues.push_back(*std::move(queue));
  }
  if (!queues.empty()) return queues;
  spdlog::warn("{}; reading on {} threads instead, which takes more CPU",
               Message(status), kBlockingThreads);
  queues.resize(kBlockingThreads);
  std::ranges::generate(queues, NewBlockingQueue);
  return queues;
}

DiskReader::DiskReader(Queues queues, MemoryBudget& budget, int64_t most_bytes,
                       OnRead on_read)
    : memory_(budget, most_bytes, /*small=*/int64_t{64} << 10),
      on_read_(std::move(on_read)) {
  for (std::unique_ptr<ReadQueue>& queue : queues) {
    threads_.emplace_back([this, queue = std::move(queue)]() mutable {
      Worker(*this, std::move(queue)).Run();
    });
  }
}

DiskReader::~DiskReader() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  wanted_.notify_all();
}

absl::Status DiskReader::Start(std::shared_ptr<BlockReads> reads) {
  const Clock::time_point now = Clock::now();
  const Clock::duration timeout = reads->deadline() - now;
  const MutexLock lock(mutex_);
  while (!waiting_.empty() && waiting_.front().reads->done()) {
    waiting_.pop_front();
  }
  // Unlike overload, this sends the router to another replica.
  const Clock::duration silence = now - last_heard_;
  if (waiting_.size() >= kMostWaiting ||
      (in_flight_ > 0 && silence > kLongestPause &&
       !CheckQueueWait(silence, timeout).ok())) {
    return Unavailable("its disk does not answer");
  }
  if (!waiting_.empty()) {
    RETURN_IF_ERROR(CheckQueueWait(now - waiting_.front().since, timeout));
  }
  waiting_.push_back({std::move(reads), now});
  wanted_.notify_one();
  return absl::OkStatus();
}

bool DiskReader::Take(Flight& flight, Clock::time_point now) {
  for (; !waiting_.empty(); waiting_.pop_front()) {
    Waiting& first = waiting_.front();
    if (first.taken == kReadsAtAStretch) {
      waiting_.push_back({std::move(first.reads), now});
      continue;
    }
    const std::optional<BlockReads::Read> read = first.reads->Take(now);
    if (!read) continue;
    ++first.taken;
    const BlockLayout& layout = read->table().layout();
    if (flight.out.size() != layout.bytes()) {
      flight.buffer = std::make_unique_for_overwrite<Sector[]>(layout.sectors);
      flight.out = std::as_writable_bytes(
          std::span(flight.buffer.get(), layout.sectors));
    }
    flight.descriptor = read->table().descriptor();
    flight.offset = static_cast<int64_t>(read->block * layout.bytes());
    flight.reads = first.reads;
    flight.read = *read;
    flight.started = now;
    if (in_flight_++ == 0) last_heard_ = now;
    return true;
  }
  return false;
}

void DiskReader::Report(const absl::Status& verdict, Clock::time_point started,
                        Clock::time_point now) {
  on_read_(verdict.ok(), now - started);
  if (verdict.ok() || now < next_warning_.load()) return;
  next_warning_ = now + std::chrono::seconds(10);
  spdlog::error("{}", Message(verdict));
}

}  // namespace rowcall
