#include "core/execute/turn.h"

#include <algorithm>

#include "core/base/assert.h"

namespace rowcall {
namespace {

// A step takes about as long as waking a thread, and a turn is worth sharing if
// it has several.
constexpr size_t kStepCost = size_t{128} << 10;
constexpr size_t kSharedCost = 4 * kStepCost;

}  // namespace

bool Turn::full() const {
  return taken_.Reaches(most_) ||
         (!steps_.empty() && steps_.back().stretch.is_piece());
}

void Turn::Add(Execution& execution, size_t query, const Snapshot& snapshot) {
  ROWCALL_ASSERT(!full());
  const TableInfo& table = snapshot.model->tables[execution.table()];
  Extent added;
  while (!execution.done() && !added.Reaches(most_)) {
    const Step& step = steps_.emplace_back(
        Step{execution.Next(table, {most_.bytes - added.bytes,
                                    std::min(most_.cost, kStepCost)}),
             &snapshot, query, execution.done()});
    added += step.stretch.extent();
    if (step.stretch.is_piece()) break;
  }
  taken_ += added;
}

void Turn::Append(Turn& fetched, const Snapshot& snapshot) {
  for (Step& step : fetched.steps_) {
    steps_.emplace_back(std::move(step)).snapshot = &snapshot;
  }
  taken_ += fetched.taken_;
}

void Turn::Run(SpareCores* cores) {
  const auto run = [this](size_t i) {
    Step& step = steps_[i];
    step.status =
        step.stretch.Run(*step.snapshot, step.fetched, step.out, step.missing);
    if (!step.status.ok()) {
      std::fill_n(step.out, step.stretch.extent().bytes, std::byte{0});
    }
  };
  if (cores != nullptr && taken_.cost >= kSharedCost) {
    return cores->Share(steps_.size(), run);
  }
  for (size_t i = 0; i < steps_.size(); ++i) run(i);
}

}  // namespace rowcall
