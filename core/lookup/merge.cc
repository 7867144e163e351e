#include "core/lookup/merge.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <optional>

#include "core/base/status.h"
#include "core/kernels/kernels.h"
#include "core/lookup/merge_bags.h"

namespace rowcall {
namespace {

absl::Status Receive(const CheckedQuery& checked, std::string_view field,
                     const std::optional<Id>& id, StandIn& stand_in) {
  for (Share& share : stand_in.split.shares()) {
    if (!share.missing.empty())
      return StandInMissing(*checked.table, field, *id);
    stand_in.unavailable = share.failed;
    if (share.failed) continue;
    stand_in.row.resize(checked.slice.Gathered().format.bytes());
    share.answer.Read(stand_in.row.size(), stand_in.row.data());
  }
  return absl::OkStatus();
}

void SettleFates(QueryPlan& plan) {
  for (const Share& share : plan.split.shares()) {
    for (size_t i = 0; share.failed && i < share.query.ids.size(); ++i) {
      plan.SetFate(share.PositionOf(i), Fate::kUnavailable);
    }
    for (const uint32_t i : share.missing) {
      const uint32_t position = share.PositionOf(i);
      plan.SetFate(position,
                   plan.IsPadding(position) ? Fate::kPadding : Fate::kMissing);
    }
  }
  for (const auto [position, earlier] : plan.repeats)
    plan.fates[position] = plan.fates[earlier];
  if (plan.default_row.unavailable) {
    std::ranges::replace(plan.fates, Fate::kMissing, Fate::kUnavailable);
  }
}

// Writes an item of `size` bytes for each id, a row or a score, in order.
// `stand_in(position, item)` writes one from the default row.
template <typename StandInWriter>
void MergeItems(QueryPlan& plan, size_t size, std::byte* out,
                StandInWriter stand_in) {
  for (Share& share : plan.split.shares()) {
    if (share.failed) continue;
    if (share.positions.empty()) share.answer.Read(plan.ids.size() * size, out);
    for (const uint32_t position : share.positions)
      share.answer.Read(size, out + position * size);
  }
  for (size_t i = 0; i < plan.fates.size(); ++i) {
    if (plan.fates[i] == Fate::kFound) continue;
    if (plan.fates[i] == Fate::kMissing && plan.checked.default_id) {
      stand_in(i, out + i * size);
    } else {
      std::memset(out + i * size, 0, size);
    }
  }
  for (const auto [position, earlier] : plan.repeats) {
    std::memcpy(out + position * size, out + earlier * size, size);
  }
}

void MergeRows(QueryPlan& plan, std::byte* out) {
  MergeItems(plan, plan.checked.slice.Gathered().format.bytes(), out,
             [&](size_t, std::byte* row) {
               std::ranges::copy(plan.default_row.row, row);
             });
}

void MergeScores(QueryPlan& plan, std::byte* out) {
  const CheckedQuery& checked = plan.checked;
  const size_t width = checked.slice.width();
  const RowAddress address = plan.default_row.row.data();
  const kernels::Rows default_row{
      {&address, 1}, checked.slice.Gathered(), checked.work.clip};
  MergeItems(plan, SizeOf(checked.slice.format.accumulator()), out,
             [&](size_t position, std::byte* score) {
               const size_t bag = position / (checked.ids / checked.bags);
               kernels::Score(
                   default_row, checked.work.operation == Operation::kCosine,
                   std::array<uint32_t, 1>{1},
                   checked.query->score_against->subspan(bag * width, width),
                   score);
             });
}

// Converts `count` rows that lie end to end.
void ConvertRows(const std::byte* rows, size_t count, const RowSlice& slice,
                 const kernels::Clip& clip, DType dtype, std::byte* out) {
  std::array<RowAddress, 256> block;
  for (size_t done = 0; done < count; done += block.size()) {
    const auto addresses =
        std::span(block).first(std::min(block.size(), count - done));
    for (size_t i = 0; i < addresses.size(); ++i) {
      addresses[i] = rows + (done + i) * slice.format.bytes();
    }
    kernels::Convert({addresses, slice, clip}, dtype,
                     out + done * slice.width() * SizeOf(dtype));
  }
}

void WriteValues(QueryPlan& plan) {
  const CheckedQuery& checked = plan.checked;
  const DType accumulator = checked.slice.format.accumulator();
  const auto merge = checked.gathers() ? MergeRows
                     : checked.pools() ? MergeBags
                                       : MergeScores;
  if (checked.gathers() ? plan.IsVerbatim() : checked.dtype == accumulator) {
    merge(plan, plan.Output());
    return;
  }
  const auto merged =
      std::make_unique_for_overwrite<std::byte[]>(checked.peak_bytes);
  merge(plan, merged.get());
  if (checked.gathers()) {
    ConvertRows(merged.get(), checked.ids, checked.slice.Gathered(),
                checked.work.clip, checked.dtype, plan.Output());
    return;
  }
  const size_t values = checked.result_bytes / SizeOf(checked.dtype);
  ConvertRows(merged.get(), checked.bags,
              RowSlice::Whole(
                  {accumulator, Quantization::kNone, values / checked.bags}),
              {}, checked.dtype, plan.Output());
}

}  // namespace

absl::StatusOr<Result> Merge(QueryPlan& plan) {
  const CheckedQuery& checked = plan.checked;
  RETURN_IF_ERROR(
      Receive(checked, "default_id", checked.default_id, plan.default_row));
  RETURN_IF_ERROR(Receive(checked, "empty_bag_id", checked.empty_bag_id,
                          plan.empty_bag_row));
  SettleFates(plan);
  RETURN_IF_ERROR(CheckNoneMissing(plan));
  if (checked.result_bytes > 0) WriteValues(plan);

  Result result;
  for (size_t i = 0; i < plan.fates.size(); ++i) {
    if (plan.fates[i] == Fate::kMissing)
      result.missing.push_back(plan.QueryPosition(i));
    if (plan.fates[i] == Fate::kUnavailable)
      result.unavailable.push_back(plan.QueryPosition(i));
  }
  if (!plan.bags.order.empty()) {
    std::ranges::sort(result.missing);
    std::ranges::sort(result.unavailable);
  }
  const std::span<const std::byte> bytes(plan.Output(), checked.result_bytes);
  ASSIGN_OR_RETURN(result.values,
                   Tensor::Borrow(checked.dtype, checked.shape, bytes,
                                  std::move(plan.storage)));
  return result;
}

}  // namespace rowcall
