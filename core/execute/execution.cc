#include "core/execute/execution.h"

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

#include "core/base/assert.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/execute/cost.h"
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

Execution::Stretch Execution::Next(const TableInfo& table, Stretch most) {
  ROWCALL_ASSERT(!done());
  position_ += stretch_.ids.size();
  const size_t id_cost = IdCost(table, rest_);
  if (rest_.operation == Operation::kGather) {
    const size_t row = AnswerBytes(table, rest_) / rest_.ids.size();
    Take(std::max<size_t>(1, std::min(most.cost / (id_cost + row),
                                      most.bytes / std::max<size_t>(1, row))),
         0, 0);
    return {AnswerBytes(table, stretch_), CostOf(table, stretch_)};
  }

  const RowSlice slice = SliceOf(table, rest_);
  const size_t longest = std::max<size_t>(1, kTurnCost / id_cost);
  is_piece_ = rest_.lengths[0] > longest;
  if (is_piece_) {
    if (left_in_run_ == 0) left_in_run_ = rest_.lengths[0];
    const size_t ids = std::min(longest, left_in_run_);
    left_in_run_ -= ids;
    Take(ids, left_in_run_ == 0 ? 1 : 0, slice.width());
    return {AnswerBytes(table, stretch_), CostOf(table, stretch_)};
  }

  const size_t value_size = SizeOf(slice.format.accumulator());
  Stretch taken{};
  size_t ids = 0;
  size_t runs = 0;
  do {
    ids += rest_.lengths[runs++];
    taken.bytes = (rest_.pools() ? runs * slice.width() : ids) * value_size;
    taken.cost = taken.bytes + ids * id_cost;
  } while (runs < rest_.lengths.size() && rest_.lengths[runs] <= longest &&
           taken.bytes < most.bytes && taken.cost < most.cost);
  Take(ids, runs, slice.width());
  return taken;
}

// Moves `ids` ids, and the `runs` runs that they complete, to the stretch.
void Execution::Take(size_t ids, size_t runs, size_t width) {
  ROWCALL_ASSERT(runs <= rest_.lengths.size());
  stretch_ = rest_;
  stretch_.ids = {Cut(rest_.ids.integers, ids), Cut(rest_.ids.strings, ids)};
  stretch_.lengths = Cut(rest_.lengths, runs);
  if (rest_.pools()) {
    stretch_.factors = Cut(rest_.factors, ids);
  } else if (runs > 0) {
    stretch_.factors = Cut(rest_.factors, runs * width);
  } else {
    stretch_.factors = rest_.factors.first(width);
  }
}

void Execution::RunPiece(const TableInfo& table,
                         std::span<const RowAddress> addresses,
                         std::byte* out) {
  const auto length = static_cast<uint32_t>(addresses.size());
  ShardQuery piece = stretch_;
  piece.lengths = {&length, 1};
  if (!piece.pools()) return RunKernel(piece, table, addresses, out);

  std::vector<std::byte> pooled(AnswerBytes(table, piece));
  RunKernel(piece, table, addresses, pooled.data());
  if (pooled_.empty()) {
    pooled_ = std::move(pooled);
  } else {
    const RowSlice slice = SliceOf(table, piece);
    kernels::Combine(piece.operation == Operation::kMax
                         ? kernels::Reduction::kMax
                         : kernels::Reduction::kSum,
                     slice.format.accumulator(), pooled.data(), slice.width(),
                     pooled_.data());
  }
  if (left_in_run_ == 0) std::ranges::copy(std::exchange(pooled_, {}), out);
}

absl::Status Execution::Run(const Snapshot& snapshot, std::byte* out,
                            std::vector<uint32_t>& missing) {
  ROWCALL_ASSERT(stretch_.table < snapshot.tables.size());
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
  if (is_piece_) {
    RunPiece(table, addresses, out);
  } else {
    RunKernel(stretch_, table, addresses, out);
  }
  return absl::OkStatus();
}

}  // namespace rowcall
