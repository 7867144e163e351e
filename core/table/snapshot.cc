#include "core/table/snapshot.h"

#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <numeric>
#include <span>
#include <string_view>
#include <thread>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/storage/table_info.h"
#include "core/table/shard_builder.h"
#include "core/table/table_data.h"
#include "core/tensor/copy.h"
#include "core/tensor/pages.h"

namespace rowcall {
namespace {

// A block is hashed and then copied while it is still in the cache. Its size
// is part of the fingerprint, which servers of different releases compare.
constexpr int64_t kBlockBytes = 256 << 10;
constexpr int64_t kMaxBlockRows = 8192;

// How much of the source all threads together have mapped at a time.
constexpr int64_t kResidentBlocks = 96;
constexpr int64_t kMaxThreads = 8;

template <typename T>
uint64_t Hash(std::span<const T> values, uint64_t seed) {
  return XXH3_64bits_withSeed(values.data(), values.size_bytes(), seed);
}

// Evicts what `tensor` has of rows [begin, end).
void EvictRange(const Tensor& tensor, int64_t begin, int64_t end) {
  if (!tensor.IsMapped()) return;
  const auto rows = tensor.Slice(0, std::max<int64_t>(begin, 0),
                                 std::min(end, tensor.shape()[0]));
  if (rows.ok()) Evict(*rows);
}

// Whether each row is spread over the whole of a file, as in Fortran order.
bool IsMappedByColumn(const TableData& data) {
  const Tensor& part = data.parts[0];
  return data.parts.size() == 1 && part.IsMapped() && part.rank() > 1 &&
         !part.IsContiguous() && part.strides().back() > part.strides()[0];
}

// Copies rows [begin, end) of such a table one column at a time. Reading them
// row by row would map up to a huge page of the file for every column at once.
absl::StatusOr<Tensor> CopyByColumn(const Tensor& table, int64_t begin,
                                    int64_t end) {
  const int last = table.rank() - 1;
  ASSIGN_OR_RETURN(const Tensor whole, table.Transpose(0, last));
  ASSIGN_OR_RETURN(const Tensor wanted, whole.Slice(last, begin, end));
  const size_t size = wanted.size() * SizeOf(table.dtype());
  ASSIGN_OR_RETURN(Pages pages, Pages::Allocate(size));
  const auto copy = std::make_shared<Pages>(std::move(pages));
  const int64_t columns = wanted.shape()[0];
  for (int64_t i = 0; i < columns; ++i) {
    ASSIGN_OR_RETURN(const Tensor column, wanted.Select(0, i));
    CopyElements(column, copy->data() + i * (size / columns));
    ASSIGN_OR_RETURN(const Tensor mapped, whole.Select(0, i));
    Evict(mapped);
  }
  ASSIGN_OR_RETURN(const Tensor transposed,
                   Tensor::Borrow(table.dtype(), wanted.shape(),
                                  {copy->data(), size}, copy));
  return transposed.Transpose(0, last);
}

// Reads a whole table once, on several threads, both to fingerprint it and to
// hand it to a builder.
class TableScan {
 public:
  // `left_out` are rows that the builder must not get, ascending.
  TableScan(const TableData& data, int64_t rows, size_t row_bytes,
            std::span<const int64_t> left_out, ShardBuilder& builder)
      : data_(data),
        rows_(rows),
        row_bytes_(row_bytes),
        block_rows_(std::clamp<int64_t>(
            kBlockBytes / std::max<int64_t>(row_bytes, 1), 1, kMaxBlockRows)),
        left_out_(left_out),
        builder_(builder) {}

  // Returns the fingerprint.
  absl::StatusOr<uint64_t> Run() {
    const int64_t threads = std::clamp<int64_t>(
        std::min<int64_t>(std::thread::hardware_concurrency(),
                          rows_ / (block_rows_ * kResidentBlocks)),
        1, kMaxThreads);
    const int64_t stride = block_rows_ * (kResidentBlocks / threads);
    std::vector<std::future<absl::Status>> others;
    for (int64_t i = 1; i < threads; ++i) {
      others.push_back(
          std::async(std::launch::async, &TableScan::Work, this, stride));
    }
    absl::Status status = Work(stride);
    for (auto& other : others) status.Update(other.get());
    EvictRows(0, rows_);
    RETURN_IF_ERROR(status);
    return fingerprint_.load();
  }

 private:
  // One thread's space for a block.
  struct Scratch {
    std::vector<int64_t> ids;
    std::vector<std::string_view> keys;
    std::vector<std::byte> rows;
  };

  absl::Status Work(int64_t stride) {
    Scratch scratch;
    for (int64_t begin = 0; (begin = next_row_.fetch_add(stride)) < rows_;) {
      const int64_t end = std::min(begin + stride, rows_);
      if (absl::Status status = ReadRange(begin, end, scratch); !status.ok()) {
        next_row_ = rows_;
        return status;
      }
      // The kernel maps some pages around each one that is touched.
      EvictRows(begin - block_rows_, end + block_rows_);
    }
    return absl::OkStatus();
  }

  absl::Status ReadRange(int64_t begin, int64_t end, Scratch& scratch) {
    TableData source = data_;
    int64_t skipped = 0;  // The table's rows before those of `source`.
    if (IsMappedByColumn(data_)) {
      ASSIGN_OR_RETURN(source.parts[0],
                       CopyByColumn(data_.parts[0], begin, end));
      skipped = begin;
    }
    const Tensor& part = source.parts[0];
    for (int64_t first = begin; first < end; first += block_rows_) {
      const int64_t count = std::min(block_rows_, end - first);
      scratch.ids.resize(count);
      std::span<const std::byte> rows;
      if (source.parts.size() == 1 && part.IsContiguous()) {
        rows = part.bytes().subspan((first - skipped) * row_bytes_,
                                    count * row_bytes_);
      } else {
        std::iota(scratch.ids.begin(), scratch.ids.end(), first - skipped);
        scratch.rows.resize(count * row_bytes_);
        RETURN_IF_ERROR(ReadRows(source, scratch.ids, scratch.rows.data()));
        rows = scratch.rows;
      }
      RETURN_IF_ERROR(TakeBlock(first, count, rows, scratch));
    }
    return absl::OkStatus();
  }

  absl::Status TakeBlock(int64_t first, int64_t count,
                         std::span<const std::byte> rows, Scratch& scratch) {
    std::iota(scratch.ids.begin(), scratch.ids.end(), first);
    // Seeded by place and summed, so that the order of blocks does not matter.
    uint64_t hash = Hash(rows, first);
    std::span<const int64_t> ids = scratch.ids;
    if (data_.keys.type != KeyType::kDense) {
      ids = data_.keys.numbers.values<int64_t>().subspan(first, count);
      hash = Hash(ids, hash);
    }
    if (data_.keys.type != KeyType::kString) {
      fingerprint_ += hash;
      return Add(first, ids, rows);
    }
    scratch.keys.clear();
    for (const int64_t row : scratch.ids) {
      scratch.keys.push_back(data_.keys.StringAt(row));
    }
    fingerprint_ += Hash<char>(
        {scratch.keys.front().begin(), scratch.keys.back().end()}, hash);
    return Add<std::string_view>(first, scratch.keys, rows);
  }

  // Gives the builder the runs between the rows that are left out.
  template <typename Key>
  absl::Status Add(int64_t first, std::span<const Key> keys,
                   std::span<const std::byte> rows) {
    auto gap = std::ranges::lower_bound(left_out_, first);
    for (size_t begin = 0; begin < keys.size();) {
      size_t end = keys.size();
      if (gap != left_out_.end()) end = std::min<size_t>(end, *gap++ - first);
      RETURN_IF_ERROR(builder_.Add(
          keys.subspan(begin, end - begin),
          rows.subspan(begin * row_bytes_, (end - begin) * row_bytes_)));
      begin = end + 1;
    }
    return absl::OkStatus();
  }

  void EvictRows(int64_t begin, int64_t end) const {
    begin = std::max<int64_t>(begin, 0);
    end = std::min(end, rows_);
    const int64_t parts = std::ssize(data_.parts);
    int64_t before = 0;
    for (const Tensor& part : data_.parts) {
      if (data_.parts_strategy == Strategy::kMod) {
        EvictRange(part, begin / parts, end / parts + 1);
      } else {
        EvictRange(part, begin - before, end - before);
      }
      before += part.shape()[0];
    }
    const Keys& keys = data_.keys;
    if (keys.type == KeyType::kString && begin < end) {
      EvictRange(keys.text, begin == 0 ? 0 : keys.IntegerAt(begin - 1),
                 keys.IntegerAt(end - 1));
    }
    EvictRange(keys.numbers, begin, end);
  }

  const TableData& data_;
  const int64_t rows_;
  const size_t row_bytes_;
  const int64_t block_rows_;
  const std::span<const int64_t> left_out_;
  ShardBuilder& builder_;
  std::atomic<int64_t> next_row_ = 0;
  std::atomic<uint64_t> fingerprint_ = 0;
};

struct LoadedTable {
  TableInfo info;
  std::shared_ptr<const TableShard> shard;
  uint64_t fingerprint = 0;
};

absl::StatusOr<LoadedTable> LoadTable(const std::string& name,
                                      const TableData& data,
                                      const Placement& placement,
                                      const std::shared_ptr<Disk>& disk) {
  ASSIGN_OR_RETURN(TableInfo info, Inspect(name, data));
  const Placement own = PlacementOf(info, placement);
  const auto find_repeats = [&] {
    return FindRepeatedKeys(name, data, own.shard, own.layout.shards);
  };
  std::vector<int64_t> left_out;
  if (data.first_key_wins) {
    ASSIGN_OR_RETURN(left_out, find_repeats());
  }

  Keeping keeping;
  if (GoesToDisk(info, disk)) keeping.home.disk = disk;
  ASSIGN_OR_RETURN(auto builder, ShardBuilder::ForTable(info, placement,
                                                        data.keys.text.size(),
                                                        std::move(keeping)));
  const auto fingerprint =
      TableScan(data, info.rows, FormatOf(info).bytes(), left_out, *builder)
          .Run();
  if (absl::IsAlreadyExists(fingerprint.status())) {
    builder.reset();  // It knows the key but not the rows, so look again.
    RETURN_IF_ERROR(find_repeats().status());
  }
  RETURN_IF_ERROR(fingerprint.status());
  ASSIGN_OR_RETURN(auto shard, builder->Finish());
  return LoadedTable{std::move(info), std::move(shard), *fingerprint};
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Snapshot>> LoadSnapshot(
    const std::map<std::string, TableData>& tables, const Placement& placement,
    const std::shared_ptr<Disk>& disk) {
  ModelInfo model{.name = "default", .version = 1};
  auto snapshot = std::make_shared<Snapshot>();
  std::string content;
  for (const auto& [name, data] : tables) {
    ASSIGN_OR_RETURN(LoadedTable table, LoadTable(name, data, placement, disk));
    const TableInfo& info = table.info;
    content += fmt::format("{}:{} {} {} {} {} {} {:x}\n", name.size(), name,
                           Name(info.dtype), Name(info.quantization),
                           static_cast<int>(info.key_type), info.rows,
                           FormatShape(info.row_shape), table.fingerprint);
    model.tables.push_back(std::move(table.info));
    snapshot->tables.push_back(std::move(table.shard));
  }
  model.content_id = fmt::format("{:016x}", Hash<char>(content, 0));
  snapshot->model = std::make_shared<const ModelInfo>(std::move(model));
  return snapshot;
}

}  // namespace rowcall
