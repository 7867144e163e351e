// What shards and routers agree on for top-k: its limits, its order, and the
// bytes of a shard's answer.

#ifndef ROWCALL_CORE_EXECUTE_RANKING_H_
#define ROWCALL_CORE_EXECUTE_RANKING_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall {

inline constexpr int64_t kMostK = 10'000;
inline constexpr int64_t kMostVectors = 1024;
inline constexpr int64_t kMostRanked = int64_t{1}
                                       << 20;  // k times the vectors.

inline absl::Status CheckRankingLimits(int64_t k, int64_t vectors) {
  if (k < 1 || k > kMostK) {
    return InvalidArgument("k is {}; it must be from 1 to {}", k, kMostK);
  }
  if (vectors < 0 || vectors > kMostVectors) {
    return InvalidArgument(
        "got {} vectors, and top-k takes at most {} at a time", vectors,
        kMostVectors);
  }
  if (k * vectors <= kMostRanked) return absl::OkStatus();
  return InvalidArgument(
      "k of {} for {} vectors makes over {} results; send fewer vectors at a "
      "time",
      k, vectors, kMostRanked);
}

// String keys may be of any length, but memory is reserved before they are
// known. This is the most text that so many results may have.
inline size_t MostKeyText(size_t results) {
  return std::min<size_t>((64 + results) << 10, size_t{32} << 20);
}

inline absl::Status CheckKeyText(size_t bytes, size_t results) {
  if (bytes <= MostKeyText(results)) return absl::OkStatus();
  return ResourceExhausted(
      "the best rows' keys take over {}; lower k or send fewer vectors",
      FormatBytes(static_cast<int64_t>(MostKeyText(results))));
}

// A row and its score. The better of two is the lesser: a higher score comes
// first, NaN comes last, and of equal scores the lower key comes first.
template <typename Key>
struct Ranked {
  double score;
  Key key;

  bool operator<(const Ranked& other) const {
    if (score > other.score || score < other.score) return score > other.score;
    if (std::isnan(score) != std::isnan(other.score)) return !std::isnan(score);
    return key < other.key;
  }
};

// An answer has k of these for each vector, best first, after a uint64_t that
// says how many of them are in use.
struct RankedEntry {
  double score;
  int64_t id;  // Or the size of a string key, whose text is sent apart.
};

// A shard's answer to one top-k query.
struct Found {
  std::vector<std::byte> bytes;
  std::string key_text;
  std::vector<uint32_t> missing;  // As for Stretch::Run().
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_EXECUTE_RANKING_H_
