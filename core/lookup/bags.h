// The four ways to give bags, and the one form that planning uses.

#ifndef ROWCALL_CORE_LOOKUP_BAGS_H_
#define ROWCALL_CORE_LOOKUP_BAGS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "rowcall/lookup.h"
#include "rowcall/tensor.h"

namespace rowcall {

// Checks that the query's bags cover ids of that shape exactly, and returns
// the shape in which the bags lie.
absl::StatusOr<Dims> CheckBags(const Query& query, const Dims& ids_shape);

struct Bags {
  // Bag `i` holds the ids at [offsets[i], offsets[i + 1]).
  std::vector<uint32_t> offsets;
  // If sparse ids came out of order: the query's position of each of those.
  std::vector<uint32_t> order;

  size_t size() const { return offsets.empty() ? 0 : offsets.size() - 1; }
};

// For a query that passed CheckBags(), or one that scores its last axis.
Bags ArrangeBags(const Query& query, int64_t ids, int64_t bags);

}  // namespace rowcall

#endif  // ROWCALL_CORE_LOOKUP_BAGS_H_
