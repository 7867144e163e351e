// A query gives its bags as lengths, offsets, sparse indices or the last axis
// of its ids. This checks all four forms, and turns them into offsets.

#ifndef ROWCALL_CORE_LOOKUP_BAGS_H_
#define ROWCALL_CORE_LOOKUP_BAGS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "rowcall/lookup.h"
#include "rowcall/tensor.h"

namespace rowcall {

// Checks that the query's bags cover ids of that shape exactly. Returns the
// shape of the array of bags.
absl::StatusOr<Dims> CheckBags(const Query& query, const Dims& ids_shape);

struct Bags {
  // Bag `i` holds the ids at [offsets[i], offsets[i + 1]).
  std::vector<uint32_t> offsets;
  // Empty unless sparse ids came out of order. Then it has, for each id in bag
  // order, its position in the query.
  std::vector<uint32_t> order;

  size_t size() const { return offsets.empty() ? 0 : offsets.size() - 1; }
};

// For a query that passed CheckBags(), or one that scores its last axis.
Bags ArrangeBags(const Query& query, int64_t ids, int64_t bags);

}  // namespace rowcall

#endif  // ROWCALL_CORE_LOOKUP_BAGS_H_
