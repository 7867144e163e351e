// What a shard does for a query, from ids to values, as C calls for ctypes.

#include <cstdint>
#include <iostream>
#include <memory>
#include <numeric>
#include <span>
#include <vector>

#include "core/base/status.h"
#include "core/kernels/kernels.h"
#include "core/storage/table_info.h"
#include "core/table/shard_builder.h"

namespace rowcall {
namespace {

struct Table {
  std::shared_ptr<const TableShard> shard;
  RowSlice slice;
  std::vector<RowAddress> addresses;

  std::span<const RowAddress> Resolve(std::span<const int64_t> ids) {
    addresses.resize(ids.size());
    shard->Resolve(ids, addresses.data());
    return addresses;
  }
};

absl::StatusOr<std::shared_ptr<const TableShard>> Build(const TableInfo& info,
                                                        const std::byte* rows) {
  const auto builder = ShardBuilder::ForTable(info, {}, 0);
  RETURN_IF_ERROR(builder.status());
  std::vector<int64_t> ids(info.rows);
  std::iota(ids.begin(), ids.end(), 0);
  RETURN_IF_ERROR(
      (*builder)->Add(ids, {rows, ids.size() * FormatOf(info).bytes()}));
  return (*builder)->Finish();
}

}  // namespace

extern "C" {

// `storage` names a dtype or a quantisation. Returns null on failure.
void* Open(const char* storage, const std::byte* rows, int64_t count,
           int64_t width) {
  const TableInfo info = {
      .name = storage,
      .dtype = ParseDType(storage).value_or(DType::kFloat32),
      .quantization = ParseQuantization(storage).value_or(Quantization::kNone),
      .rows = count,
      .base_rows = count,
      .row_shape = {width}};
  const auto shard = Build(info, rows);
  if (!shard.ok()) {
    std::cerr << shard.status() << "\n";
    return nullptr;
  }
  return new Table{*shard, RowSlice::Whole(FormatOf(info))};
}

void Close(void* table) { delete static_cast<Table*>(table); }

void Gather(void* handle, const int64_t* ids, size_t count, std::byte* out) {
  Table& table = *static_cast<Table*>(handle);
  kernels::Gather(table.Resolve({ids, count}), table.slice, out);
}

void Sum(void* handle, const int64_t* ids, size_t count,
         const uint32_t* lengths, size_t bags, std::byte* out) {
  Table& table = *static_cast<Table*>(handle);
  kernels::Pool({table.Resolve({ids, count}), table.slice},
                kernels::Reduction::kSum, {lengths, bags}, {}, out);
}

}  // extern "C"
}  // namespace rowcall
