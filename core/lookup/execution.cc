#include "core/lookup/execution.h"

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/kernels/kernels.h"

namespace rowcall {
namespace {

// Removes and returns up to `count` values from the start of `values`.
template <typename T>
std::span<const T> Cut(std::span<const T>& values, size_t count) {
  const std::span<const T> front = values.first(std::min(count, values.size()));
  values = values.subspan(front.size());
  return front;
}

ShardQuery TakeFront(const TableInfo& table, size_t work, ShardQuery& query) {
  ShardQuery front = query;
  size_t ids = query.ids.size();
  size_t runs = query.lengths.size();
  if (const size_t whole = WorkOf(table, query); whole > work) {
    ids = std::max<size_t>(1, ids * work / whole);
    if (query.operation != Operation::kGather) {
      const size_t wanted = std::exchange(ids, 0);
      for (runs = 0; ids < wanted; ++runs) ids += query.lengths[runs];
    }
  }
  const size_t factors =
      query.pools() ? ids : runs * SliceOf(table, query).width();
  front.ids = {Cut(query.ids.integers, ids), Cut(query.ids.strings, ids)};
  front.lengths = Cut(query.lengths, runs);
  front.factors = Cut(query.factors, factors);
  return front;
}

void RunKernel(const ShardQuery& query, const TableInfo& table,
               std::span<const RowAddress> addresses, std::byte* out) {
  const kernels::Rows rows{addresses, SliceOf(table, query), query.clip};
  switch (query.operation) {
    case Operation::kGather:
      kernels::Gather(addresses, rows.slice, out);
      break;
    case Operation::kSum:
      kernels::Pool(rows, kernels::Reduction::kSum, query.lengths,
                    query.factors, out);
      break;
    case Operation::kMax:
      kernels::Pool(rows, kernels::Reduction::kMax, query.lengths, {}, out);
      break;
    case Operation::kDot:
    case Operation::kCosine:
      kernels::Score(rows, query.operation == Operation::kCosine, query.lengths,
                     query.factors, out);
      break;
  }
}

}  // namespace

Execution::Stretch Execution::Next(const TableInfo& table, size_t work) {
  position_ += stretch_.ids.size();
  stretch_ = TakeFront(table, work, rest_);
  return {AnswerBytes(table, stretch_), WorkOf(table, stretch_)};
}

absl::Status Execution::Run(const Snapshot& snapshot, std::byte* out,
                            std::vector<uint32_t>& missing) const {
  const TableInfo& table = snapshot.model->tables[stretch_.table];
  const TableShard& shard = *snapshot.tables[stretch_.table];
  const IdList& ids = stretch_.ids;
  const auto storage = std::make_unique_for_overwrite<RowAddress[]>(ids.size());
  const std::span addresses(storage.get(), ids.size());
  if (table.key_type == KeyType::kString) {
    shard.Resolve(ids.strings, addresses.data());
  } else {
    shard.Resolve(ids.integers, addresses.data());
  }
  for (auto at = std::ranges::find(addresses, nullptr); at != addresses.end();
       at = std::find(at + 1, addresses.end(), nullptr)) {
    const size_t i = at - addresses.begin();
    if (table.key_type == KeyType::kDense) {
      return FailedPrecondition("table {}: this shard does not hold row {}",
                                Quote(table.name), ids.integers[i]);
    }
    missing.push_back(position_ + i);
  }
  RunKernel(stretch_, table, addresses, out);
  return absl::OkStatus();
}

}  // namespace rowcall
