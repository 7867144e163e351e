// Merge(), from query_plan.h: turns the shards' answers into a query's result.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/base/assert.h"
#include "core/base/copy.h"
#include "core/base/status.h"
#include "core/execute/cost.h"
#include "core/kernels/kernels.h"
#include "core/lookup/query_plan.h"
#include "core/lookup/top_k.h"

namespace rowcall {
namespace {

// What a bag holds, of the ids that count in it.
struct Tally {
  size_t count = 0;
  double weight = 0;
  double squares = 0;
  size_t missing = 0;  // Those that a zero or default row stands in for.
  double missing_weight = 0;
};

Tally TallyBag(const QueryPlan& plan, size_t bag) {
  const Query& query = *plan.checked.query;
  const uint32_t begin = plan.bags.offsets[bag];
  const uint32_t end = plan.bags.offsets[bag + 1];
  if (plan.fates.empty() &&
      (plan.weights.empty() || query.combiner == Combiner::kSum)) {
    const double count = end - begin;
    return {end - begin, count, count};
  }
  Tally tally;
  for (uint32_t i = begin; i < end; ++i) {
    const Fate fate = plan.fates.empty() ? Fate::kFound : plan.fates[i];
    const bool stood_in =
        fate == Fate::kMissing && query.on_missing != OnMissing::kSkip;
    if (fate != Fate::kFound && !stood_in) continue;
    const double weight = plan.weights.empty() ? 1 : plan.weights[i];
    ++tally.count;
    tally.weight += weight;
    tally.squares += weight * weight;
    if (stood_in) {
      ++tally.missing;
      tally.missing_weight += weight;
    }
  }
  return tally;
}

absl::Status ReadInTurns(PieceReader& answer, Room room, Pace& pace) {
  while (!room.empty()) {
    const size_t size = std::min(room.size(), kTurnCost);
    RETURN_IF_ERROR(pace.Spend(size));
    answer.Read(size, room.data());
    room = room.subspan(size);
  }
  return absl::OkStatus();
}

// Combines the shards' partial results into a query's bags, and applies what
// only the router knows: stand-in rows and divisors.
template <typename T>
class BagMerger {
 public:
  BagMerger(QueryPlan& plan, T* out, Pace& pace)
      : plan_(plan),
        pace_(pace),
        combiner_(plan.checked.query->combiner),
        width_(plan.checked.slice.width()),
        out_(out, plan.bags.size() * width_),
        default_row_(Widen(plan.default_row, !plan.fates.empty())),
        empty_bag_row_(
            Widen(plan.empty_bag_row, !plan.empty_bag_row.row.empty())) {}

  absl::Status Run() {
    for (Share& share : plan_.split.shares()) {
      if (!share.failed) RETURN_IF_ERROR(AddPartials(share));
    }
    RETURN_IF_ERROR(BeginUpTo(plan_.bags.size()));
    for (size_t bag = 0; bag < plan_.bags.size(); ++bag) {
      RETURN_IF_ERROR(pace_.Spend(width_));
      Finish(TallyBag(plan_, bag), out_.subspan(bag * width_, width_));
    }
    return absl::OkStatus();
  }

 private:
  DType dtype() const { return plan_.checked.slice.format.accumulator(); }

  // The row, clipped; zeros if there is none. Empty if no bag can need it.
  std::vector<T> Widen(const StandIn& stand_in, bool needed) const {
    std::vector<T> row(needed ? width_ : 0);
    if (row.empty() || stand_in.row.empty()) return row;
    const RowAddress address = stand_in.row.data();
    kernels::Convert({{&address, 1},
                      plan_.checked.slice.Gathered(),
                      plan_.checked.work.clip},
                     dtype(), reinterpret_cast<std::byte*>(row.data()));
    return row;
  }

  void Reduce(std::span<const T> values, T* totals) const {
    kernels::Combine(combiner_ == Combiner::kMax ? kernels::Reduction::kMax
                                                 : kernels::Reduction::kSum,
                     dtype(), reinterpret_cast<const std::byte*>(values.data()),
                     values.size(), reinterpret_cast<std::byte*>(totals));
  }

  // Gives the bags before `end` that have no values yet the reduction's
  // identity.
  absl::Status BeginUpTo(size_t end) {
    for (; begun_ < end; ++begun_) {
      RETURN_IF_ERROR(pace_.Spend(width_ * sizeof(T)));
      std::ranges::fill(out_.subspan(begun_ * width_, width_),
                        combiner_ == Combiner::kMax
                            ? -std::numeric_limits<T>::infinity()
                            : 0);
    }
    return absl::OkStatus();
  }

  // Takes consecutive bags together. A bag's first partial result is read
  // straight into place, if it does not lie there already. Later ones are added
  // from a buffer that fits in the cache.
  absl::Status AddPartials(Share& share) {
    const size_t buffered = std::max<size_t>(1, 2048 / width_);
    for (std::span<const uint32_t> bags = share.bags; !bags.empty();) {
      const size_t bag = bags[0];
      const bool is_first = bag >= begun_;
      const size_t most =
          std::min(bags.size(),
                   is_first ? bags.size() : std::min(buffered, begun_ - bag));
      size_t count = 1;
      while (count < most && bags[count] == bag + count) ++count;
      const std::span<T> totals = out_.subspan(bag * width_, count * width_);
      if (is_first) {
        RETURN_IF_ERROR(BeginUpTo(bag));
        RETURN_IF_ERROR(
            ReadInTurns(share.answer, std::as_writable_bytes(totals), pace_));
        begun_ += count;
      } else {
        RETURN_IF_ERROR(pace_.Spend(totals.size_bytes()));
        partials_.resize(std::max(partials_.size(), totals.size()));
        share.answer.Read(totals.size_bytes(),
                          reinterpret_cast<std::byte*>(partials_.data()));
        Reduce(std::span(partials_).first(totals.size()), totals.data());
      }
      bags = bags.subspan(count);
    }
    return absl::OkStatus();
  }

  void Finish(const Tally& tally, std::span<T> row) const {
    if (tally.count == 0) {
      std::fill(CopyTo(empty_bag_row_, row.data()), row.data() + width_, 0);
      return;
    }
    if (combiner_ == Combiner::kMax) {
      if (tally.missing > 0) Reduce(default_row_, row.data());
      return;
    }
    if (tally.missing > 0) {
      const auto weight = static_cast<T>(tally.missing_weight);
      for (size_t i = 0; i < width_; ++i) row[i] += weight * default_row_[i];
    }
    if (combiner_ == Combiner::kSum) return;
    const auto divisor = static_cast<T>(
        combiner_ == Combiner::kMean ? tally.weight : std::sqrt(tally.squares));
    for (T& value : row) value = divisor == 0 ? 0 : value / divisor;
  }

  QueryPlan& plan_;
  Pace& pace_;
  Combiner combiner_;
  size_t width_;
  std::span<T> out_;
  std::vector<T> default_row_;
  std::vector<T> empty_bag_row_;
  std::vector<T> partials_;
  size_t begun_ = 0;  // The bags before this one have values in `out_`.
};

// Writes a pooling query's bags to `out`, in the table's accumulator type and
// aligned for it. Every id's fate must be settled. Partial results are reduced
// in shard order, so one layout always gives the same bits.
absl::Status MergeBags(QueryPlan& plan, std::byte* out, Pace& pace) {
  if (plan.checked.slice.format.accumulator() == DType::kFloat64) {
    return BagMerger(plan, reinterpret_cast<double*>(out), pace).Run();
  }
  return BagMerger(plan, reinterpret_cast<float*>(out), pace).Run();
}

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
  ROWCALL_ASSERT(plan.repeats.empty() || plan.fates.size() == plan.ids.size());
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
  plan.settled = true;
}

// Writes an item of `size` bytes for each id, a row or a score, in order.
// `stand_in(position, item)` writes one from the default row.
template <typename StandInWriter>
absl::Status MergeItems(QueryPlan& plan, size_t size, std::byte* out,
                        Pace& pace, StandInWriter stand_in) {
  for (Share& share : plan.split.shares()) {
    if (share.failed) continue;
    if (share.positions.empty()) {
      RETURN_IF_ERROR(
          ReadInTurns(share.answer, {out, plan.ids.size() * size}, pace));
    }
    for (const uint32_t position : share.positions) {
      RETURN_IF_ERROR(pace.Spend(size));
      share.answer.Read(size, out + position * size);
    }
  }
  for (size_t i = 0; i < plan.fates.size(); ++i) {
    if (plan.fates[i] == Fate::kFound) continue;
    RETURN_IF_ERROR(pace.Spend(size));
    if (plan.fates[i] == Fate::kMissing && plan.checked.default_id) {
      stand_in(i, out + i * size);
    } else {
      std::memset(out + i * size, 0, size);
    }
  }
  for (const auto [position, earlier] : plan.repeats) {
    RETURN_IF_ERROR(pace.Spend(size));
    std::memcpy(out + position * size, out + earlier * size, size);
  }
  return absl::OkStatus();
}

absl::Status MergeRows(QueryPlan& plan, std::byte* out, Pace& pace) {
  return MergeItems(
      plan, plan.checked.slice.Gathered().format.bytes(), out, pace,
      [&](size_t, std::byte* row) { CopyTo(plan.default_row.row, row); });
}

absl::Status MergeScores(QueryPlan& plan, std::byte* out, Pace& pace) {
  const CheckedQuery& checked = plan.checked;
  const size_t width = checked.slice.width();
  const RowAddress address = plan.default_row.row.data();
  const kernels::Rows default_row{
      {&address, 1}, checked.slice.Gathered(), checked.work.clip};
  const size_t size = SizeOf(checked.slice.format.accumulator());
  // A bag's missing ids all have one score.
  std::optional<size_t> scored_bag;
  std::array<std::byte, sizeof(double)> score;
  return MergeItems(
      plan, size, out, pace, [&](size_t position, std::byte* item) {
        const size_t bag = position / (checked.ids / checked.bags);
        if (std::exchange(scored_bag, bag) != bag) {
          kernels::Score(
              default_row, checked.work.operation == Operation::kCosine,
              std::array<uint32_t, 1>{1},
              checked.query->score_against->subspan(bag * width, width),
              score.data());
        }
        std::memcpy(item, score.data(), size);
      });
}

// Converts `count` rows that lie end to end.
absl::Status ConvertRows(const std::byte* rows, size_t count,
                         const RowSlice& slice, const kernels::Clip& clip,
                         DType dtype, std::byte* out, Pace& pace) {
  std::array<RowAddress, 256> block;
  const size_t row_cost = slice.width() + ClipCost(clip, slice.width());
  const size_t most = std::clamp<size_t>(kTurnCost / row_cost, 1, block.size());
  for (size_t done = 0; done < count; done += most) {
    const auto addresses = std::span(block).first(std::min(most, count - done));
    RETURN_IF_ERROR(pace.Spend(addresses.size() * row_cost));
    for (size_t i = 0; i < addresses.size(); ++i) {
      addresses[i] = rows + (done + i) * slice.format.bytes();
    }
    kernels::Convert({addresses, slice, clip}, dtype,
                     out + done * slice.width() * SizeOf(dtype));
  }
  return absl::OkStatus();
}

absl::Status WriteValues(QueryPlan& plan, Pace& pace) {
  const CheckedQuery& checked = plan.checked;
  const auto merge = checked.gathers() ? MergeRows
                     : checked.pools() ? MergeBags
                                       : MergeScores;
  if (!plan.NeedsConversion()) return merge(plan, plan.Output(), pace);
  const auto merged =
      std::make_unique_for_overwrite<std::byte[]>(checked.peak_bytes);
  RETURN_IF_ERROR(merge(plan, merged.get(), pace));
  if (checked.gathers()) {
    return ConvertRows(merged.get(), checked.ids, checked.slice.Gathered(),
                       checked.work.clip, checked.dtype, plan.Output(), pace);
  }
  const size_t values = checked.result_bytes / SizeOf(checked.dtype);
  const RowFormat format{checked.slice.format.accumulator(),
                         Quantization::kNone, values / checked.bags};
  return ConvertRows(merged.get(), checked.bags, RowSlice::Whole(format), {},
                     checked.dtype, plan.Output(), pace);
}

// The query's positions of the ids with that fate, in ascending order.
std::vector<int64_t> PositionsOf(const QueryPlan& plan, Fate fate) {
  std::vector<int64_t> positions;
  if (plan.fates.empty()) return positions;
  positions.reserve(std::ranges::count(plan.fates, fate));
  for (size_t i = 0; i < plan.fates.size(); ++i) {
    if (plan.fates[i] == fate) positions.push_back(plan.QueryPosition(i));
  }
  if (!plan.bags.order.empty()) std::ranges::sort(positions);
  return positions;
}

}  // namespace

size_t MergeCost(const CheckedQuery& checked) {
  // Shards clip all but gathered rows and stand-ins.
  size_t clipped = checked.gathers() ? checked.ids : 0;
  if (checked.default_id) clipped += checked.pools() ? 1 : checked.bags;
  if (checked.empty_bag_id) ++clipped;
  constexpr size_t kBagCost = 16;
  return checked.peak_bytes + checked.bags * kBagCost +
         clipped * ClipCost(checked.work.clip, checked.slice.width());
}

absl::StatusOr<Result> Merge(QueryPlan& plan, Pace& pace) {
  const CheckedQuery& checked = plan.checked;
  RETURN_IF_ERROR(
      Receive(checked, "default_id", checked.default_id, plan.default_row));
  RETURN_IF_ERROR(Receive(checked, "empty_bag_id", checked.empty_bag_id,
                          plan.empty_bag_row));
  SettleFates(plan);
  RETURN_IF_ERROR(CheckNoneMissing(plan));

  Result result{.missing = PositionsOf(plan, Fate::kMissing),
                .unavailable = PositionsOf(plan, Fate::kUnavailable)};
  if (checked.work.ranks()) {
    RETURN_IF_ERROR(MergeTopK(plan, pace, result));
    return result;
  }
  if (checked.result_bytes > 0) RETURN_IF_ERROR(WriteValues(plan, pace));
  const std::span<const std::byte> bytes(plan.Output(), checked.result_bytes);
  ASSIGN_OR_RETURN(result.values,
                   Tensor::Borrow(checked.dtype, checked.shape, bytes,
                                  std::move(plan.storage)));
  return result;
}

}  // namespace rowcall
