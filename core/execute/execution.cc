#include "core/execute/execution.h"

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

#include "absl/container/fixed_array.h"
#include "core/base/assert.h"
#include "core/base/copy.h"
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
    case Operation::kTopDot:
    case Operation::kTopCosine:
      ROWCALL_ASSERT(!query.ranks());  // Its stretches only copy.
  }
}

}  // namespace

Stretch Execution::Next(const TableInfo& table, Extent most) {
  ROWCALL_ASSERT(!done());
  if (found_ != nullptr) {
    const size_t bytes = std::clamp<size_t>(std::min(most.bytes, most.cost), 1,
                                            found_->bytes.size() - position_);
    Stretch copy;
    copy.query_.table = rest_.table;
    copy.found_ = found_;
    copy.position_ = std::exchange(position_, position_ + bytes);
    copy.extent_ = {bytes, bytes};
    return copy;
  }
  const size_t id_cost = IdCost(table, rest_);
  const RowSlice slice = SliceOf(table, rest_);
  if (rest_.operation == Operation::kGather) {
    const size_t row = slice.Gathered().format.bytes();
    const size_t ids = std::min(most.cost / (id_cost + row),
                                most.bytes / std::max<size_t>(1, row));
    return Take(table, std::max<size_t>(1, ids), 0);
  }

  const size_t longest = std::max<size_t>(1, kTurnCost / id_cost);
  if (rest_.lengths[0] > longest) {
    if (left_in_run_ == 0) {
      left_in_run_ = rest_.lengths[0];
      pooled_ = std::make_shared<std::vector<std::byte>>();
    }
    const size_t ids = std::min(longest, left_in_run_);
    left_in_run_ -= ids;
    Stretch piece = Take(table, ids, left_in_run_ == 0 ? 1 : 0);
    piece.pooled_ = pooled_;
    return piece;
  }

  const size_t value_size = SizeOf(slice.format.accumulator());
  const size_t width = slice.width();
  Extent taken;
  size_t ids = 0;
  size_t runs = 0;
  do {
    ids += rest_.lengths[runs++];
    taken.bytes = (rest_.pools() ? runs * width : ids) * value_size;
    taken.cost = taken.bytes + ids * id_cost;
  } while (runs < rest_.lengths.size() && rest_.lengths[runs] <= longest &&
           !taken.Reaches(most));
  return Take(table, ids, runs);
}

// Cuts off `ids` ids, and the `runs` runs that they complete.
Stretch Execution::Take(const TableInfo& table, size_t ids, size_t runs) {
  ROWCALL_ASSERT(runs <= rest_.lengths.size());
  Stretch stretch;
  ShardQuery& query = stretch.query_ = rest_;
  query.ids = {Cut(rest_.ids.integers, ids), Cut(rest_.ids.strings, ids)};
  query.lengths = Cut(rest_.lengths, runs);
  if (rest_.pools()) {
    query.factors = Cut(rest_.factors, ids);
  } else if (rest_.operation != Operation::kGather) {
    const size_t width = SliceOf(table, rest_).width();
    query.factors = runs > 0 ? Cut(rest_.factors, runs * width)
                             : rest_.factors.first(width);
  }
  stretch.position_ = std::exchange(position_, position_ + query.ids.size());
  stretch.extent_ = {AnswerBytes(table, query), CostOf(table, query)};
  return stretch;
}

void Stretch::RunPiece(const TableInfo& table,
                       std::span<const RowAddress> addresses,
                       std::byte* out) const {
  const auto length = static_cast<uint32_t>(addresses.size());
  ShardQuery piece = query_;
  piece.lengths = {&length, 1};
  if (!piece.pools()) return RunKernel(piece, table, addresses, out);

  std::vector<std::byte> pooled(AnswerBytes(table, piece));
  RunKernel(piece, table, addresses, pooled.data());
  if (pooled_->empty()) {
    *pooled_ = std::move(pooled);
  } else {
    const RowSlice slice = SliceOf(table, piece);
    kernels::Combine(piece.operation == Operation::kMax
                         ? kernels::Reduction::kMax
                         : kernels::Reduction::kSum,
                     slice.format.accumulator(), pooled.data(), slice.width(),
                     pooled_->data());
  }
  if (!query_.lengths.empty()) CopyTo(*pooled_, out);
}

void Stretch::Resolve(const Snapshot& snapshot, RowAddress* out) const {
  ROWCALL_ASSERT(query_.table < snapshot.tables.size());
  const TableShard& shard = *snapshot.tables[query_.table];
  if (query_.ids.strings.empty())
    return shard.Resolve(query_.ids.integers, out);
  shard.Resolve(query_.ids.strings, out);
}

absl::Status Stretch::Run(const Snapshot& snapshot,
                          std::span<const RowAddress> fetched, std::byte* out,
                          std::vector<uint32_t>& missing) const {
  if (found_ != nullptr) {
    CopyTo(std::span(found_->bytes).subspan(position_, extent_.bytes), out);
    if (position_ == 0)
      missing.insert(missing.end(), found_->missing.begin(),
                     found_->missing.end());
    return absl::OkStatus();
  }
  absl::FixedArray<RowAddress, 512> resolved(size() - fetched.size());
  std::span<const RowAddress> addresses = fetched;
  if (fetched.empty()) {
    Resolve(snapshot, resolved.data());
    ROWCALL_ASSERT(snapshot.tables[query_.table]->disk() == nullptr);
    addresses = {resolved.data(), resolved.size()};
  }
  const TableInfo& table = snapshot.model->tables[query_.table];
  for (auto at = std::ranges::find(addresses, nullptr); at != addresses.end();
       at = std::find(at + 1, addresses.end(), nullptr)) {
    const size_t i = at - addresses.begin();
    if (table.key_type == KeyType::kDense) {
      return FailedPrecondition("table {}: this shard does not hold row {}",
                                Quote(table.name), query_.ids.integers[i]);
    }
    missing.push_back(position_ + i);
  }
  if (is_piece()) {
    RunPiece(table, addresses, out);
  } else {
    RunKernel(query_, table, addresses, out);
  }
  return absl::OkStatus();
}

}  // namespace rowcall
