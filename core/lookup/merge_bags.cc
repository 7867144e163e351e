#include "core/lookup/merge_bags.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <vector>

#include "core/kernels/kernels.h"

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

template <typename T>
class BagMerger {
 public:
  BagMerger(QueryPlan& plan, T* out)
      : plan_(plan),
        combiner_(plan.checked.query->combiner),
        width_(plan.checked.slice.width()),
        out_(out, plan.bags.size() * width_),
        default_row_(Widen(plan.default_row)),
        empty_bag_row_(Widen(plan.empty_bag_row)) {}

  void Run() {
    std::ranges::fill(out_, combiner_ == Combiner::kMax
                                ? -std::numeric_limits<T>::infinity()
                                : 0);
    for (Share& share : plan_.split.shares()) {
      if (!share.failed) AddPartials(share);
    }
    for (size_t bag = 0; bag < plan_.bags.size(); ++bag) {
      Finish(TallyBag(plan_, bag), out_.subspan(bag * width_, width_));
    }
  }

 private:
  DType dtype() const { return plan_.checked.slice.format.accumulator(); }

  // The row, clipped; zeros if there is none.
  std::vector<T> Widen(const StandIn& stand_in) const {
    std::vector<T> row(width_);
    if (stand_in.row.empty()) return row;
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

  // Takes consecutive bags together, as many as fit in the cache.
  void AddPartials(Share& share) {
    const size_t most = std::max<size_t>(1, 2048 / width_);
    partials_.resize(std::min(most, plan_.bags.size()) * width_);
    for (std::span<const uint32_t> bags = share.bags; !bags.empty();) {
      size_t count = 1;
      while (count < std::min(most, bags.size()) &&
             bags[count] == bags[0] + count)
        ++count;
      share.answer.Read(count * width_ * sizeof(T),
                        reinterpret_cast<std::byte*>(partials_.data()));
      Reduce(std::span(partials_).first(count * width_),
             &out_[bags[0] * width_]);
      bags = bags.subspan(count);
    }
  }

  void Finish(const Tally& tally, std::span<T> row) const {
    if (tally.count == 0) {
      std::ranges::copy(empty_bag_row_, row.begin());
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
  Combiner combiner_;
  size_t width_;
  std::span<T> out_;
  std::vector<T> default_row_;
  std::vector<T> empty_bag_row_;
  std::vector<T> partials_;
};

}  // namespace

void MergeBags(QueryPlan& plan, std::byte* out) {
  if (plan.checked.slice.format.accumulator() == DType::kFloat64) {
    BagMerger(plan, reinterpret_cast<double*>(out)).Run();
  } else {
    BagMerger(plan, reinterpret_cast<float*>(out)).Run();
  }
}

}  // namespace rowcall
