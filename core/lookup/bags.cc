#include "core/lookup/bags.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/tensor/shape.h"

namespace rowcall {
namespace {

absl::StatusOr<Dims> CheckLengths(std::span<const int64_t> lengths,
                                  int64_t ids) {
  int64_t covered = 0;
  for (size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] < 0) {
      return InvalidArgument("lengths[{}] is {}; a length cannot be negative",
                             i, lengths[i]);
    }
    covered = SaturatingAdd(covered, lengths[i]);
  }
  if (covered != ids) {
    return InvalidArgument("lengths add up to {}, but there are {} ids",
                           covered, ids);
  }
  return Dims{std::ssize(lengths)};
}

absl::StatusOr<Dims> CheckOffsets(std::span<const int64_t> offsets,
                                  int64_t ids) {
  if (offsets.empty() || offsets[0] != 0) {
    return InvalidArgument(
        "offsets must start at 0; got {}",
        offsets.empty() ? "none" : std::to_string(offsets[0]));
  }
  const auto fall = std::ranges::is_sorted_until(offsets);
  if (fall != offsets.end()) {
    return InvalidArgument(
        "offsets fall from {} to {} at position {}; they must never fall",
        fall[-1], fall[0], fall - offsets.begin());
  }
  if (offsets.back() != ids) {
    return InvalidArgument(
        "offsets end at {}, but there are {} ids; B bags take B+1 offsets, the "
        "last being the number of ids",
        offsets.back(), ids);
  }
  return Dims{std::ssize(offsets) - 1};
}

absl::StatusOr<Dims> CheckSparse(const SparseBags& sparse, int64_t ids) {
  const Dims& shape = sparse.dense_shape;
  if (shape.size() < 2 || std::ranges::min(shape) < 0) {
    return InvalidArgument(
        "dense_shape {} must have two or more sizes, none negative",
        FormatShape(shape));
  }
  if (sparse.indices.size() != ids * shape.size()) {
    return InvalidArgument(
        "{} ids in a sparse tensor of rank {} take {} indices; got {}", ids,
        shape.size(), ids * shape.size(), sparse.indices.size());
  }
  for (int64_t i = 0; i < ids; ++i) {
    const auto index = sparse.indices.subspan(i * shape.size(), shape.size());
    if (!std::ranges::equal(index, shape, [](int64_t at, int64_t size) {
          return at >= 0 && at < size;
        })) {
      return InvalidArgument(
          "sparse index {} at position {} is outside dense_shape {}",
          FormatShape(index), i, FormatShape(shape));
    }
  }
  return Dims(shape.begin(), shape.end() - 1);
}

// Ids are put in row-major order, so that a sum does not depend on the order
// in which they were given.
void ArrangeSparse(const SparseBags& sparse, int64_t ids, Bags& bags) {
  const size_t rank = sparse.dense_shape.size();
  std::vector<std::pair<int64_t, int64_t>> places(ids);  // Bag and column.
  for (int64_t i = 0; i < ids; ++i) {
    const auto index = sparse.indices.subspan(i * rank, rank);
    int64_t bag = 0;
    for (size_t axis = 0; axis + 1 < rank; ++axis) {
      bag = bag * sparse.dense_shape[axis] + index[axis];
    }
    places[i] = {bag, index.back()};
    ++bags.offsets[bag + 1];
  }
  std::partial_sum(bags.offsets.begin(), bags.offsets.end(),
                   bags.offsets.begin());
  if (std::ranges::is_sorted(places)) return;
  bags.order.resize(ids);
  std::iota(bags.order.begin(), bags.order.end(), 0);
  std::ranges::sort(bags.order, {},
                    [&](uint32_t i) { return std::pair(places[i], i); });
}

}  // namespace

absl::StatusOr<Dims> CheckBags(const Query& query, const Dims& ids_shape) {
  const int forms = (query.lengths ? 1 : 0) + (query.offsets ? 1 : 0) +
                    (query.sparse ? 1 : 0);
  if (forms > 1) {
    return InvalidArgument("give only one of lengths, offsets and sparse");
  }
  if (forms == 0) {
    if (ids_shape.empty()) {
      return InvalidArgument(
          "a combiner pools the last axis of the ids, and a scalar id has "
          "none");
    }
    return Dims(ids_shape.begin(), ids_shape.end() - 1);
  }
  if (ids_shape.size() != 1) {
    return InvalidArgument(
        "lengths, offsets and sparse take flat ids; these have shape {}",
        FormatShape(ids_shape));
  }
  if (query.lengths) return CheckLengths(*query.lengths, ids_shape[0]);
  if (query.offsets) return CheckOffsets(*query.offsets, ids_shape[0]);
  return CheckSparse(*query.sparse, ids_shape[0]);
}

Bags ArrangeBags(const Query& query, int64_t ids, int64_t bags) {
  Bags arranged;
  std::vector<uint32_t>& offsets = arranged.offsets;
  offsets.resize(bags + 1);
  if (query.sparse) {
    ArrangeSparse(*query.sparse, ids, arranged);
  } else if (query.offsets) {
    std::ranges::copy(*query.offsets, offsets.begin());
  } else if (query.lengths) {
    std::partial_sum(query.lengths->begin(), query.lengths->end(),
                     offsets.begin() + 1);
  } else if (bags > 0) {
    const int64_t length = ids / bags;
    for (int64_t bag = 1; bag <= bags; ++bag) offsets[bag] = bag * length;
  }
  return arranged;
}

}  // namespace rowcall
