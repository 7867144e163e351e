#ifndef ROWCALL_CORE_EXECUTE_TURN_H_
#define ROWCALL_CORE_EXECUTE_TURN_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "core/base/spare_cores.h"
#include "core/execute/execution.h"

namespace rowcall {

// The stretches that a thread runs before it next checks a deadline or sends an
// answer. They are all chosen before any is run, so that several cores can run
// them. Add() until it is full(), set each step's `out`, and Run().
class Turn {
 public:
  struct Step {
    Stretch stretch;
    const Snapshot* snapshot;
    size_t query;  // As given to Add().
    bool ends_query;

    // As for Stretch::Run(). A step that fails leaves zeros in `out`.
    std::span<RowAddress> fetched;
    std::byte* out = nullptr;
    std::vector<uint32_t> missing;
    absl::Status status;
  };

  explicit Turn(Extent most) : most_(most) {}

  Extent taken() const { return taken_; }
  bool full() const;
  std::span<Step> steps() { return steps_; }

  // Takes the rest of the query, or as much of it as an empty turn would. So a
  // small query is never cut, and a turn may come to twice its size.
  void Add(Execution& execution, size_t query, const Snapshot& snapshot);

  // Takes the steps of a turn that was fetched on its own. `snapshot` is of the
  // version that they were made for.
  void Append(Turn& fetched, const Snapshot& snapshot);
  // `cores` may be null.
  void Run(SpareCores* cores);

 private:
  const Extent most_;
  Extent taken_;
  absl::InlinedVector<Step, 4> steps_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_EXECUTE_TURN_H_
