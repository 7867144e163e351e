#include "client/loadtest/check_top_k.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "client/loadtest/check_reply.h"
#include "core/base/status.h"
#include "core/storage/key_index.h"
#include "core/storage/table_info.h"

namespace rowcall::loadtest {
namespace {

// A score in double precision, and how far rounding may move it.
struct Estimate {
  double score = 0;
  double error = 0;

  // What a server's score for this row is at least, with NaN as the worst.
  double least() const {
    if (std::isnan(score)) return -std::numeric_limits<double>::infinity();
    return std::isinf(score) ? score : score - error;
  }
};

std::string Show(const Key& key) {
  return std::visit([](auto id) { return FormatKey(id); }, key);
}

// Scores one table's rows against one vector.
class Scorer {
 public:
  Scorer(const ExpectedTable& table, std::span<const float> vector,
         Metric metric)
      : table_(table),
        format_(FormatOf(table.info())),
        vector_(vector),
        metric_(metric),
        row_(format_.bytes()) {}

  std::optional<Estimate> Score(const Key& key) {
    if (!table_.Read(key, row_.data())) return std::nullopt;
    double sum = 0, magnitude = 0, row_squares = 0, vector_squares = 0;
    for (size_t i = 0; i < format_.width; ++i) {
      const double value = DecodeValue(format_, row_.data(), i);
      const double factor = vector_[i];
      sum += value * factor;
      magnitude += std::abs(value * factor);
      row_squares += value * value;
      vector_squares += factor * factor;
    }
    const double norms =
        metric_ == Metric::kCosine
            ? std::sqrt(row_squares) * std::sqrt(vector_squares)
            : 1;
    if (norms == 0) return Estimate();
    return Estimate{sum / norms,
                    2 * static_cast<double>(format_.width + 4) *
                        RoundingOf(format_.accumulator(), magnitude / norms)};
  }

  // The k rows whose scores are surest to be high.
  ExpectedTable::Leaders Lead(size_t k) {
    ExpectedTable::Leaders leaders;
    table_.ForEachKey([&](const Key& key) {
      const double least = Score(key).value_or(Estimate()).least();
      if (leaders.size() == k && least <= leaders.begin()->first) return;
      if (leaders.size() == k) leaders.erase(leaders.begin());
      leaders.emplace(least, key);
    });
    return leaders;
  }

 private:
  const ExpectedTable& table_;
  const RowFormat format_;
  const std::span<const float> vector_;
  const Metric metric_;
  std::vector<std::byte> row_;
};

// Checks the `count` results from `first` on, and returns their keys.
absl::StatusOr<std::set<Key>> CheckFound(const Result& result, int64_t first,
                                         int64_t count, Scorer& scorer) {
  std::set<Key> found;
  std::optional<std::tuple<bool, double, Key>> before;
  for (int64_t i = first; i < first + count; ++i) {
    const Key key =
        result.keys.empty() ? Key(result.ids[i]) : Key(result.keys[i]);
    const double score =
        DecodeValue({result.values.dtype()}, result.values.data(), i);
    const std::optional<Estimate> expected = scorer.Score(key);
    if (!expected || !found.insert(key).second) {
      return DataLoss("id {} {}", Show(key),
                      expected ? "comes twice" : "is not in the source");
    }
    if (!(score == expected->score ||
          std::abs(score - expected->score) <= expected->error ||
          (std::isnan(score) && std::isnan(expected->score)))) {
      return DataLoss("id {} scores {}, but the source gives {}", Show(key),
                      score, expected->score);
    }
    const std::tuple place{std::isnan(score), std::isnan(score) ? 0 : -score,
                           key};
    if (before > place) return DataLoss("id {} is out of order", Show(key));
    before = place;
  }
  return found;
}

}  // namespace

absl::Status CheckTopK(const Query& query, const Result& result,
                       const ExpectedTable& table, bool partial) {
  const int64_t k = query.top_k->k;
  const int64_t vectors = query.top_k->vectors;
  const RowFormat format = FormatOf(table.info());
  const int64_t total =
      std::reduce(result.lengths.begin(), result.lengths.end());
  if (std::ranges::any_of(result.lengths, [](int64_t n) { return n < 0; }) ||
      std::ssize(result.lengths) != vectors ||
      result.values.dtype() != format.accumulator() ||
      result.values.size() != total ||
      std::ssize(result.ids) + std::ssize(result.keys) != total) {
    return DataLoss(
        "the result's lengths, ids and scores do not fit {} vectors and k = {}",
        vectors, k);
  }
  for (int64_t i = 0, first = 0; i < vectors; first += result.lengths[i++]) {
    const auto vector =
        query.score_against->subspan(i * format.width, format.width);
    const int64_t count = result.lengths[i];
    Scorer scorer(table, vector, query.metric);
    ASSIGN_OR_RETURN(const std::set<Key> found,
                     Annotated(CheckFound(result, first, count, scorer),
                               fmt::format("vector {}", i)));
    if (partial) continue;
    const ExpectedTable::Leaders& leaders =
        table.LeadersOf({{vector.begin(), vector.end()}, query.metric, k},
                        [&] { return scorer.Lead(k); });
    if (count != std::ssize(leaders)) {
      return DataLoss("vector {} has {} rows, not {}", i, count,
                      leaders.size());
    }
    for (const auto& [least, key] : leaders) {
      const double worst = DecodeValue({result.values.dtype()},
                                       result.values.data(), first + count - 1);
      if (least > Estimate{worst}.least() && !found.contains(key)) {
        return DataLoss("vector {} lacks id {}, which scores at least {}", i,
                        Show(key), least);
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace rowcall::loadtest
