#include "core/table/table_data.h"

#include <algorithm>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/kernels/row_format.h"
#include "core/partition/partition.h"
#include "core/storage/key_index.h"
#include "core/storage/table_info.h"
#include "core/tensor/copy.h"
#include "core/tensor/shape.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

absl::Status CheckName(std::string_view name) {
  if (IsName(name)) return absl::OkStatus();
  return InvalidArgument(
      "a name must be 1 to {} ASCII letters, digits, '_', '-' or '.', and "
      "cannot start with '-' or '.'",
      kLongestName);
}

Dims RowShapeOf(const Tensor& part) {
  return {part.shape().begin() + 1, part.shape().end()};
}

// Checks that the parts make one table, and counts its rows.
absl::StatusOr<int64_t> CountRows(const TableData& data) {
  if (data.parts.empty()) return InvalidArgument("it has no tensor of rows");
  const Tensor& first = data.parts[0];
  const auto parts = static_cast<int>(data.parts.size());
  int64_t rows = 0;
  for (int i = 0; i < parts; ++i) {
    const Tensor& part = data.parts[i];
    if (part.rank() == 0) {
      return InvalidArgument("a scalar has no rows; a table needs an axis");
    }
    if (part.dtype() != first.dtype() ||
        RowShapeOf(part) != RowShapeOf(first)) {
      return InvalidArgument(
          "part {} is {} {} but part 0 is {} {}; parts may differ only in "
          "their number of rows",
          i, Name(part.dtype()), FormatShape(part.shape()), Name(first.dtype()),
          FormatShape(first.shape()));
    }
    if (__builtin_add_overflow(rows, part.shape()[0], &rows)) {
      return InvalidArgument("its parts have too many rows");
    }
  }
  const Partition partition(data.parts_strategy, parts, rows);
  for (int i = 0; i < parts; ++i) {
    if (data.parts[i].shape()[0] == partition.BaseRowsOf(i)) continue;
    return InvalidArgument(
        "part {} has {} rows, but the {} strategy puts {} there when it splits "
        "{} rows into {} parts; check the order of the parts and that none is "
        "missing",
        i, data.parts[i].shape()[0], Name(data.parts_strategy),
        partition.BaseRowsOf(i), rows, parts);
  }
  return rows;
}

// The number of values in each of the packed rows of `part`.
absl::StatusOr<int64_t> UnpackedWidth(const Tensor& part,
                                      Quantization quantization) {
  const auto trailer =
      static_cast<int64_t>(RowFormat{.quantization = quantization}.bytes());
  if (part.dtype() != DType::kUInt8 || part.rank() != 2 ||
      part.shape()[1] <= trailer) {
    return InvalidArgument(
        "rows packed as {} are uint8 [rows, bytes], with codes and then {} "
        "bytes of scale and bias; these are {} {}",
        Name(quantization), trailer, Name(part.dtype()),
        FormatShape(part.shape()));
  }
  const int64_t codes = part.shape()[1] - trailer;
  const int64_t per_byte = quantization == Quantization::kQ4 ? 2 : 1;
  RETURN_IF_ERROR(ByteSize(sizeof(float), {codes, per_byte}).status());
  return codes * per_byte;
}

absl::Status CheckKeys(const Keys& keys, int64_t rows) {
  if (keys.type == KeyType::kDense) return absl::OkStatus();
  const Tensor& numbers = keys.numbers;
  if (numbers.dtype() != DType::kInt64 || numbers.rank() != 1 ||
      !numbers.IsContiguous() ||
      reinterpret_cast<uintptr_t>(numbers.data()) % alignof(int64_t) != 0) {
    return InvalidArgument(
        "its keys are {} {}, not an aligned, contiguous list of int64",
        Name(numbers.dtype()), FormatShape(numbers.shape()));
  }
  if (keys.size() != rows) {
    return InvalidArgument("it has {} rows but {} keys; each row needs one",
                           rows, keys.size());
  }
  if (keys.type == KeyType::kString && rows > 0) {
    const auto ends = numbers.values<int64_t>();
    if (!keys.text.IsContiguous() || ends.front() < 0 ||
        !std::ranges::is_sorted(ends) ||
        std::cmp_greater(ends.back(), keys.text.bytes().size())) {
      return InvalidArgument(
          "the ends of its string keys fall, or lie outside their {} bytes of "
          "text",
          keys.text.bytes().size());
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<TableInfo> Describe(const std::string& name,
                                   const TableData& data) {
  RETURN_IF_ERROR(CheckName(name));
  ASSIGN_OR_RETURN(const int64_t rows, CountRows(data));
  RETURN_IF_ERROR(CheckKeys(data.keys, rows));
  const Tensor& part = data.parts[0];
  TableInfo info = {.name = name,
                    .dtype = part.dtype(),
                    .quantization = data.quantization,
                    .key_type = data.keys.type,
                    .rows = rows,
                    .base_rows = rows,
                    .row_shape = RowShapeOf(part)};
  if (std::ranges::count(info.row_shape, 0) > 0) {
    return InvalidArgument("its shape is {}, so its rows hold no values",
                           FormatShape(part.shape()));
  }
  if (data.quantization != Quantization::kNone) {
    ASSIGN_OR_RETURN(const int64_t width,
                     UnpackedWidth(part, data.quantization));
    info.dtype = DType::kFloat32;
    info.row_shape = {width};
  }
  return info;
}

template <typename KeyAt>
absl::StatusOr<std::vector<int64_t>> FindRepeats(const std::string& name,
                                                 const TableData& data,
                                                 int shard, int shards,
                                                 KeyAt key_at) {
  using Key = decltype(key_at(0));
  const int64_t rows = data.keys.size();
  ASSIGN_OR_RETURN(
      auto seen,
      KeyIndex<Key>::Create(rows / shards, data.keys.text.size() / shards));
  std::vector<int64_t> repeats;
  for (int64_t row = 0; row < rows; ++row) {
    const Key key = key_at(row);
    if (ShardOfHash(HashKey(key), shards) != shard) continue;
    if (!seen->HasRoomFor(key)) {
      ASSIGN_OR_RETURN(seen, seen->Regrow(key));
    }
    if (seen->Put(key, 0) == kNoValue) continue;
    repeats.push_back(row);
    if (!data.first_key_wins) break;
  }
  if (repeats.empty()) return repeats;

  const Key key = key_at(repeats[0]);
  int64_t first = 0;
  while (key_at(first) != key) ++first;
  if (!data.first_key_wins) {
    return InvalidArgument(
        "table {}: key {} is repeated, at rows {} and {}; give each row a key "
        "of its own",
        Quote(name), FormatKey(key), first, repeats[0]);
  }
  spdlog::warn(
      "table {}: key {} is repeated, at rows {} and {}; the first row of a key "
      "wins, which leaves out {}",
      Quote(name), FormatKey(key), first, repeats[0], repeats.size());
  return repeats;
}

}  // namespace

absl::StatusOr<TableInfo> Inspect(const std::string& name,
                                  const TableData& data) {
  absl::StatusOr<TableInfo> info = Describe(name, data);
  if (!info.ok()) return InTable(info.status(), name);
  return info;
}

absl::Status ReadRows(const TableData& data, std::span<const int64_t> rows,
                      std::byte* out) {
  if (data.parts.size() == 1) return GatherRows(data.parts[0], rows, out);

  int64_t total = 0;
  for (const Tensor& part : data.parts) total += part.shape()[0];
  size_t row_bytes = SizeOf(data.parts[0].dtype());
  for (const int64_t size : RowShapeOf(data.parts[0])) row_bytes *= size;
  const Partition partition(data.parts_strategy,
                            static_cast<int>(data.parts.size()), total);

  // Neighbours that lie in one part are gathered together.
  int part = 0;
  std::vector<int64_t> indices;
  const auto flush = [&] {
    absl::Status status = GatherRows(data.parts[part], indices, out);
    out += indices.size() * row_bytes;
    indices.clear();
    return status;
  };
  for (const int64_t row : rows) {
    if (row < 0 || row >= total) {
      return OutOfRange("a table of {} rows has no row {}", total, row);
    }
    const Partition::Location location = partition.Locate(row);
    if (location.shard != part) RETURN_IF_ERROR(flush());
    part = location.shard;
    indices.push_back(location.index);
  }
  return flush();
}

absl::StatusOr<std::vector<int64_t>> FindRepeatedKeys(const std::string& name,
                                                      const TableData& data,
                                                      int shard, int shards) {
  const Keys& keys = data.keys;
  if (keys.type == KeyType::kDense) return std::vector<int64_t>();
  if (keys.type == KeyType::kInteger) {
    return FindRepeats(name, data, shard, shards,
                       [&](int64_t row) { return keys.IntegerAt(row); });
  }
  return FindRepeats(name, data, shard, shards,
                     [&](int64_t row) { return keys.StringAt(row); });
}

}  // namespace rowcall
