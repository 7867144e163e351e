// RocksDB as a store of rows on disk, for bench_disk.py. It runs in the process
// that asks for the rows, so unlike Rowcall it pays for no network.
//
// It writes the database, prints "ready", and then answers each line "THREADS
// SECONDS" of its input with the rows a second that MultiGet() reached.

#include <rocksdb/cache.h>
#include <rocksdb/db.h>
#include <rocksdb/sst_file_writer.h>
#include <rocksdb/table.h>

#include <algorithm>
#include <atomic>
#include <iostream>
#include <vector>

#include "client/loadtest/distribution.h"
#include "core/base/clock.h"
#include "core/base/parallel.h"
#include "core/base/status.h"
#include "flags/program.h"

namespace rowcall::bench {
namespace {

constexpr size_t kRowWords = 32;
constexpr size_t kBatch = 1024;

absl::Status Checked(const rocksdb::Status& status) {
  return status.ok() ? absl::OkStatus() : Internal("{}", status.ToString());
}

// Big-endian, so that keys sort as their rows do.
uint64_t KeyOf(uint64_t row) { return __builtin_bswap64(row); }

rocksdb::Slice BytesOf(const uint64_t& first, size_t words = 1) {
  return {reinterpret_cast<const char*>(&first), words * sizeof first};
}

// For point reads of keys that exist, in one sorted run: no filter and no
// compression, the whole index in memory, and a cache of rows, not of blocks.
rocksdb::Options Tuned(int64_t cache_bytes) {
  rocksdb::BlockBasedTableOptions table;
  table.no_block_cache = true;
  table.block_align = true;
  table.checksum = rocksdb::kXXH3;
  table.index_block_restart_interval = 16;
  rocksdb::Options options;
  options.create_if_missing = true;
  options.compression = rocksdb::kNoCompression;
  options.use_direct_reads = true;
  options.row_cache = rocksdb::NewLRUCache(cache_bytes);
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  return options;
}

absl::Status Fill(rocksdb::DB& db, int64_t rows) {
  constexpr int64_t kFileRows = 1 << 19;
  rocksdb::EnvOptions direct;
  direct.use_direct_writes = true;
  const std::string path = db.GetName() + "/next.sst";
  loadtest::Random random(0);
  std::vector<uint64_t> values(kRowWords);
  for (int64_t first = 0; first < rows; first += kFileRows) {
    rocksdb::SstFileWriter writer(direct, db.GetOptions());
    RETURN_IF_ERROR(Checked(writer.Open(path)));
    for (int64_t row = first; row < std::min(first + kFileRows, rows); ++row) {
      std::ranges::generate(values, [&] { return random.Next(); });
      values[0] = KeyOf(row);
      RETURN_IF_ERROR(Checked(
          writer.Put(BytesOf(values[0]), BytesOf(values[0], kRowWords))));
    }
    RETURN_IF_ERROR(Checked(writer.Finish()));
    RETURN_IF_ERROR(
        Checked(db.IngestExternalFile({path}, {.move_files = true})));
  }
  return absl::OkStatus();
}

absl::Status ReadBatch(rocksdb::DB& db, const loadtest::RowSampler& sampler,
                       loadtest::Random& random) {
  std::vector<uint64_t> numbers(kBatch);
  std::vector<rocksdb::Slice> keys;
  for (uint64_t& number : numbers) {
    number = KeyOf(sampler.Draw(random));
    keys.push_back(BytesOf(number));
  }
  std::vector<rocksdb::PinnableSlice> values(kBatch);
  std::vector<rocksdb::Status> statuses(kBatch);
  db.MultiGet({}, db.DefaultColumnFamily(), kBatch, keys.data(), values.data(),
              statuses.data());
  for (size_t i = 0; i < kBatch; ++i) {
    RETURN_IF_ERROR(Checked(statuses[i]));
    if (!values[i].starts_with(keys[i])) return Internal("a wrong row");
  }
  return absl::OkStatus();
}

absl::Status Run(flags::CommandLine& line) {
  std::string folder;
  int64_t rows = 0;
  int64_t cache_bytes = 0;
  line.Add("DIR", flags::Text(&folder), "For the database");
  line.Add("ROWS", flags::Integer(&rows, 1), "Each of 256 bytes");
  line.Add("CACHE", flags::Size(&cache_bytes), "The size of its cache");
  RETURN_IF_ERROR(line.Parse());

  rocksdb::DB* opened = nullptr;
  RETURN_IF_ERROR(
      Checked(rocksdb::DB::Open(Tuned(cache_bytes), folder, &opened)));
  const std::unique_ptr<rocksdb::DB> db(opened);
  RETURN_IF_ERROR(Fill(*db, rows));
  std::cout << "ready\n";

  const loadtest::RowSampler sampler(rows, {.meta = true});
  std::atomic<uint64_t> seeds = 0;
  size_t threads = 0;
  for (double seconds = 0; std::cin >> threads >> seconds;) {
    const Clock::time_point start = Clock::now();
    const Clock::time_point end = After(absl::Seconds(seconds));
    std::atomic<int64_t> read = 0;
    RETURN_IF_ERROR(RunInParallel(threads, threads, [&](size_t) {
      for (loadtest::Random random(++seeds); Clock::now() < end;
           read += kBatch) {
        RETURN_IF_ERROR(ReadBatch(*db, sampler, random));
      }
      return absl::OkStatus();
    }));
    const std::chrono::duration<double> took = Clock::now() - start;
    std::cout << static_cast<double>(read) / took.count() << '\n';
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace rowcall::bench

int main(int argc, char** argv) {
  return rowcall::flags::RunProgram("rocksdb_peer", "Times RocksDB's MultiGet.",
                                    {argv + 1, argv + argc},
                                    rowcall::bench::Run);
}
