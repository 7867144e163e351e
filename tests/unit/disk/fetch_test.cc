// Tables on disk, read through a device whose faults the tests choose.

#include "core/execute/fetch.h"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <deque>
#include <map>
#include <mutex>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "core/base/status.h"
#include "core/table/shard_builder.h"
#include "gtest/gtest.h"
#include "server/disk/disk_reader.h"
#include "tests/unit/status_matchers.h"

namespace rowcall {
namespace {

using absl::StatusCode;
using std::chrono::milliseconds;
using Ids = std::vector<int64_t>;

struct Device {
  static constexpr size_t kDepth = 4;

  std::atomic<int> reads = 0;  // That were started.
  std::atomic<bool> stalled = false;
  std::atomic<void (*)(ReadQueue::Request&)> spoil = nullptr;
};

class FaultyQueue : public ReadQueue {
 public:
  explicit FaultyQueue(Device& device) : device_(device) {}

  size_t depth() const override { return Device::kDepth; }

  void Exchange(std::span<Request* const> fresh,
                std::vector<Request*>& ended) override {
    device_.reads += static_cast<int>(fresh.size());
    running_.insert(running_.end(), fresh.begin(), fresh.end());
    EXPECT_LE(running_.size(), depth());
    if (device_.stalled) return std::this_thread::sleep_for(milliseconds(1));
    real_->Exchange(std::exchange(running_, {}), ended);
    if (const auto spoil = device_.spoil.load()) {
      for (Request* request : ended) spoil(*request);
    }
  }

 private:
  Device& device_;
  std::unique_ptr<ReadQueue> real_ = NewBlockingQueue();
  std::vector<Request*> running_;
};

// One version of a table in which all of a row's values are the same number.
struct Stamps {
  std::map<int64_t, int64_t> rows;
  std::shared_ptr<const Snapshot> snapshot;

  const TableShard& shard() const { return *snapshot->tables[0]; }
};

// A gather from its start to its rows. A missing key gives 0.
class Gathering {
 public:
  Gathering(const Stamps& version, Ids ids, BlockReader& reader,
            absl::Duration timeout = absl::Minutes(1))
      : ids_(std::move(ids)),
        width_(version.snapshot->model->tables[0].row_shape[0]) {
    Execution execution({.ids = {.integers = ids_}, .column_count = width_});
    Turn turn({.bytes = 1 << 30, .cost = 1 << 30});
    turn.Add(execution, 0, *version.snapshot);
    fetch_.emplace(std::move(turn));
    if (!fetch_->has_misses()) return;
    fetch_->ReadMisses(reader, {version.snapshot, After(timeout), [this] {
                                  woken_ = true;
                                  woken_.notify_one();
                                }});
  }

  bool waiting() const { return fetch_->waiting(); }

  absl::StatusOr<Ids> Finish() {
    if (waiting()) woken_.wait(false);
    if (!fetch_->status().ok()) return fetch_->status();
    Ids values(ids_.size() * width_);
    auto* out = reinterpret_cast<std::byte*>(values.data());
    for (Turn::Step& step : fetch_->turn().steps()) {
      step.out = std::exchange(out, out + step.stretch.extent().bytes);
    }
    fetch_->turn().Run(nullptr);
    Ids stamps;
    for (size_t i = 0; i < values.size(); i += width_) {
      stamps.push_back(values[i]);
      EXPECT_EQ(std::count(&values[i], &values[i] + width_, values[i]), width_);
    }
    return stamps;
  }

 private:
  Ids ids_;
  size_t width_;
  std::atomic<bool> woken_ = false;
  std::optional<Fetch> fetch_;
};

Ids Every(int64_t step, int64_t count, int64_t first = 0) {
  Ids ids(count);
  for (int64_t i = 0; i < count; ++i) ids[i] = first + i * step;
  return ids;
}

class FetchTest : public ::testing::Test {
 protected:
  static constexpr int64_t kBlockRows = 16;  // At a width of 32.

  FetchTest() {
    DiskReader::Queues queues;
    queues.push_back(std::make_unique<FaultyQueue>(device_));
    reader_.emplace(std::move(queues), budget_, kUnbounded,
                    [this](bool ok, auto) { errors_ += ok ? 0 : 1; });
  }
  ~FetchTest() override { device_.stalled = false; }

  // Gives each id a new stamp, or deletes it if it is negated.
  absl::StatusOr<Stamps> Build(ShardBuilder& builder, TableInfo table,
                               Stamps version, const Ids& ids) {
    for (const int64_t id : ids) {
      const int64_t key = std::abs(id);
      const Ids row(table.row_shape[0], version.rows[key] = ++stamp_);
      if (id < 0) version.rows.erase(key);
      RETURN_IF_ERROR(id < 0 ? builder.Delete(std::span(&key, 1))
                             : builder.Add(std::span(&key, 1),
                                           std::as_bytes(std::span(row))));
    }
    ASSIGN_OR_RETURN(auto shard, builder.Finish());
    version.snapshot = std::make_shared<Snapshot>(Snapshot{
        std::make_shared<ModelInfo>(ModelInfo{.tables = {std::move(table)}}),
        {std::move(shard)}});
    return version;
  }

  absl::StatusOr<Stamps> Load(int64_t rows, int64_t width = 32,
                              KeyType keys = KeyType::kDense) {
    const TableInfo table = {.name = "t",
                             .dtype = DType::kInt64,
                             .key_type = keys,
                             .rows = rows,
                             .base_rows = rows,
                             .row_shape = {width}};
    ASSIGN_OR_RETURN(const auto builder,
                     ShardBuilder::ForTable(table, {}, 0, {{.disk = disk_}}));
    Ids ids = Every(1, rows);
    std::ranges::shuffle(ids, random_);
    return Build(*builder, table, {}, ids);
  }

  Stamps Change(const Stamps& parent, const Ids& ids) {
    TableInfo table = parent.snapshot->model->tables[0];
    table.rows = std::max(table.rows, std::ranges::max(ids) + 1);
    const auto builder = Must(ShardBuilder::ForDelta(
        parent.snapshot->tables[0], table, {.rows = std::ssize(ids)}));
    return Must(Build(*builder, table, parent, ids));
  }

  static absl::Status Settle(Stamps& version) {
    ASSIGN_OR_RETURN(auto shard, version.shard().Settle());
    version.snapshot = std::make_shared<Snapshot>(
        Snapshot{version.snapshot->model, {std::move(shard)}});
    return absl::OkStatus();
  }

  static Ids Expected(const Stamps& version, Ids ids) {
    for (int64_t& id : ids) {
      id = version.rows.contains(id) ? version.rows.at(id) : 0;
    }
    return ids;
  }

  // Returns the reads that it took.
  int Check(const Stamps& version, const Ids& ids) {
    const int before = device_.reads;
    EXPECT_EQ(Must(Gathering(version, ids, *reader_).Finish()),
              Expected(version, ids));
    return device_.reads - before;
  }

  void AwaitReads(int count) const {
    while (device_.reads < count) std::this_thread::yield();
  }

  std::shared_ptr<Disk> disk_ = Must(
      Disk::Open({.directory = testing::TempDir(), .cache_bytes = 256 << 10}));
  Device device_;
  MemoryBudget budget_;
  std::atomic<int> errors_ = 0;
  std::optional<DiskReader> reader_;
  std::mt19937 random_;
  int64_t stamp_ = 0;
};

// Makes writes beyond a size fail, as they do on a full disk.
class FileLimit {
 public:
  explicit FileLimit(rlim_t bytes) {
    std::signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit = {bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileLimit() { setrlimit(RLIMIT_FSIZE, &before_); }

 private:
  rlimit before_{};
};

TEST_F(FetchTest, RowsOfAnySizeComeBackInWhateverOrderTheyWereLoaded) {
  // The last two are too many for one stage, so blocks are written again.
  for (const auto& [rows, width] : {std::pair{700, 1},
                                    {200, 9},
                                    {20, 512},
                                    {20, 513},
                                    {9000, 130},
                                    {40, 40'000}}) {
    Check(Must(Load(rows, width)), Every(1, rows));
  }
  EXPECT_EQ(budget_.used(), 0);
}

TEST_F(FetchTest, ReadsEachBlockOnceAndThenNotAtAll) {
  const Stamps version = Must(Load(1000));
  const Ids ids = {999, 0, 1, 999, kBlockRows - 1, kBlockRows, 0};
  EXPECT_EQ(Check(version, ids), 3);
  EXPECT_EQ(Check(version, ids), 0);
  EXPECT_EQ(Check(version, {0, 2}), 1);
}

TEST_F(FetchTest, AFaultIsTheReplicasFailureAndNothingOfItIsCached) {
  const Stamps version = Must(Load(1000));
  using Request = ReadQueue::Request;
  const std::vector<std::pair<void (*)(Request&), std::string>> faults = {
      {[](Request& read) { read.result = -EIO; }, "Input/output error"},
      {[](Request& read) { read.result = 512; }, "got 512 of 4096 bytes"},
      {[](Request& read) { read.out[4095] ^= std::byte{1}; }, "checksum"},
      {[](Request& read) { std::ranges::fill(read.out, std::byte{0}); },
       "checksum"}};
  for (const auto& [spoil, text] : faults) {
    device_.spoil = spoil;
    EXPECT_THAT(Gathering(version, {5}, *reader_).Finish(),
                Fails(StatusCode::kUnavailable, text));
  }
  device_.spoil = nullptr;
  EXPECT_EQ(Check(version, {5}), 1);
  EXPECT_EQ(errors_, std::ssize(faults));
  EXPECT_TRUE(version.shard().disk()->damaged());
}

TEST_F(FetchTest, ASlowDeviceDelaysNoCachedRowAndGetsNoUnwantedRead) {
  const Stamps version = Must(Load(2000));
  Check(version, {0});
  device_.stalled = true;
  Gathering slow(version, Every(kBlockRows, 10, 100), *reader_);
  AwaitReads(1 + Device::kDepth);
  Gathering expired(version, {1000}, *reader_, absl::Seconds(1));
  EXPECT_TRUE(Gathering(version, {1500}, *reader_).waiting());  // Cancelled.
  EXPECT_EQ(Check(version, {0}), 0);

  std::this_thread::sleep_for(milliseconds(1000));
  device_.stalled = false;
  EXPECT_THAT(slow.Finish(), IsOk());
  EXPECT_THAT(expired.Finish(), Fails(StatusCode::kDeadlineExceeded, ""));
  EXPECT_EQ(device_.reads, 11);
}

TEST_F(FetchTest, OneUnansweredReadIsEnoughToGiveUpOnTheDevice) {
  const Stamps version = Must(Load(100));
  device_.stalled = true;
  Gathering stuck(version, {0}, *reader_);
  AwaitReads(1);
  std::this_thread::sleep_for(milliseconds(300));
  EXPECT_THAT(Gathering(version, {50}, *reader_, absl::Seconds(1)).Finish(),
              Fails(StatusCode::kUnavailable, "does not answer"));
  device_.stalled = false;
  EXPECT_THAT(stuck.Finish(), IsOk());
  EXPECT_EQ(Check(version, {50}), 1);
}

TEST_F(FetchTest, AVersionMayGoWhileItsReadsAreInFlight) {
  std::optional<Stamps> version = Must(Load(2000));
  const std::weak_ptr<const Snapshot> snapshot = version->snapshot;
  device_.stalled = true;
  {
    const Gathering gathering(*version, Every(kBlockRows, 100), *reader_);
    AwaitReads(Device::kDepth);
  }
  version.reset();
  EXPECT_FALSE(snapshot.expired());
  device_.stalled = false;
  while (!snapshot.expired()) std::this_thread::yield();
  EXPECT_EQ(device_.reads, Device::kDepth);
}

TEST_F(FetchTest, ADeltaChangesCachedRowsInPlaceAndLeavesTheRestCached) {
  Stamps version = Must(Load(1000));
  const Ids hot = Every(50, 20);
  Check(version, hot);
  version = Change(version, {0, 1, 50, 50, 1000});
  EXPECT_EQ(Check(version, hot), 0);
  ASSERT_THAT(Settle(version), IsOk());
  EXPECT_EQ(Check(version, hot), 0);
  Check(version, Every(1, 1001));
}

TEST_F(FetchTest, AFullDiskRefusesALoadAndLeavesADeltaInMemory) {
  Stamps version = Must(Load(1000, 32, KeyType::kInteger));
  version = Change(version, Every(1, 600, 900));
  {
    const FileLimit limit(128 << 10);
    EXPECT_THAT(Load(1000), Fails(StatusCode::kOutOfRange, "cannot claim"));
    EXPECT_THAT(Settle(version),
                Fails(StatusCode::kOutOfRange, "cannot claim"));
    Check(version, Every(1, 1600));
  }
  ASSERT_THAT(Settle(version), IsOk());
  version = Change(version, Every(7, 200));
  {
    const FileLimit limit(128 << 10);
    EXPECT_THAT(Message(Settle(version)), testing::HasSubstr("cannot write"));
    version = Change(version, Every(3, 500));
    Check(version, Every(1, 1600));
  }
  ASSERT_THAT(Settle(version), IsOk());
  Check(version, Every(1, 1600));
}

TEST_F(FetchTest, ReadsRaceEvictionAndDeltas) {
  for (const KeyType keys : {KeyType::kDense, KeyType::kInteger}) {
    constexpr int64_t kRows = 3000;
    std::mutex mutex;
    std::deque held = {std::make_shared<Stamps>(Must(Load(kRows, 32, keys)))};
    std::atomic<int> lookups = 0;
    const auto read = [&](const std::stop_token& stop) {
      std::mt19937 random(++lookups);
      while (!stop.stop_requested()) {
        std::unique_lock lock(mutex);
        const std::shared_ptr<const Stamps> version =
            held[random() % held.size()];
        lock.unlock();
        Ids ids(20);
        for (int64_t& id : ids) id = random() % (1 + random() % kRows);
        Check(*version, ids);
        ++lookups;
      }
    };
    const std::array readers = {std::jthread(read), std::jthread(read)};
    for (int step = 0; step < 60 || lookups < 300; ++step) {
      Ids ids(100);
      for (int64_t& id : ids) {
        id = random_() % (1 + random_() % kRows);
        if (keys != KeyType::kDense && random_() % 4 == 0) id = -id;
      }
      auto next = std::make_shared<Stamps>(Change(*held.back(), ids));
      auto settled = std::make_shared<Stamps>(*held.back());
      {
        const std::scoped_lock lock(mutex);
        held = {held.back(), next};
      }
      ASSERT_THAT(Settle(*settled), IsOk());
      const std::scoped_lock lock(mutex);
      held.front() = settled;
    }
  }
  EXPECT_EQ(errors_, 0);
}

}  // namespace
}  // namespace rowcall
