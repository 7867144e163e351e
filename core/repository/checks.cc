#include "core/repository/checks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "core/base/assert.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/repository/key_overlap.h"
#include "core/repository/row_source.h"
#include "fmt/ranges.h"

namespace rowcall {
namespace {

constexpr auto kChecks = std::to_array<std::string_view>(
    {"not-finite", "width", "key-type", "empty", "rows-lost", "key-overlap",
     "zeros", "norms", "similar-name"});

constexpr double kLeastRowsKept = 0.8;
constexpr double kLeastKeysShared = 0.5;
constexpr double kNearlyAllZero = 0.9;
constexpr double kLeastNonZeroKept = 2.0 / 3;
constexpr int64_t kFewestZeroRowsInDelta = 5;
constexpr double kMostRows = 0.5;
constexpr double kLargestJump = 5;
constexpr size_t kShortestMistypedName = 4;

double Ratio(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

bool LosesRows(const TableInfo& table, const TableInfo& old) {
  return old.rows > 0 && Ratio(table.rows, old.rows) < kLeastRowsKept;
}

std::string_view HowRowsAreFound(const TableInfo& table) {
  if (table.key_type == KeyType::kDense) return "row number";
  return table.key_type == KeyType::kInteger ? "integer key" : "string key";
}

std::string SharedKeys(double share) {
  return fmt::format("about {:.0f}% of its keys are those that it had",
                     100 * share);
}

std::string RowCounts(const TableInfo& table, const TableInfo& old) {
  return fmt::format("it has {} rows, but had {}", table.rows, old.rows);
}

// The name without its last part, if that is one character.
std::string_view Stem(std::string_view name) {
  const size_t end = name.find_last_of("_.-");
  return end + 2 == name.size() ? name.substr(0, end) : name;
}

// In lower case, and with punctuation only where it parts two numbers.
std::string PlainName(std::string_view name) {
  std::string plain;
  bool parted = false;
  for (const char c : name) {
    if (!absl::ascii_isalnum(c)) {
      parted = !plain.empty() && absl::ascii_isdigit(plain.back());
      continue;
    }
    if (std::exchange(parted, false) && absl::ascii_isdigit(c)) plain += '_';
    plain += absl::ascii_tolower(c);
  }
  return plain;
}

// The same but for case and punctuation, or one slip of the fingers apart.
// Names that differ only in their numbers, or in a last part of one letter, are
// a series.
bool IsNearMiss(std::string_view one, std::string_view other) {
  const std::string first = PlainName(one);
  const std::string second = PlainName(other);
  if (first == second) return true;
  if (std::min(first.size(), second.size()) < kShortestMistypedName ||
      Stem(one) == Stem(other)) {
    return false;
  }
  const auto [in_first, in_second] = std::ranges::mismatch(first, second);
  std::string a(in_first, first.end());
  std::string b(in_second, second.end());
  while (!a.empty() && !b.empty() && a.back() == b.back()) {
    a.pop_back();
    b.pop_back();
  }
  if (std::ranges::none_of(a + b, absl::ascii_isalpha)) return false;
  return std::max(a.size(), b.size()) == 1 ||
         (a.size() == 2 && b == std::string{a[1], a[0]});
}

}  // namespace

absl::Status CheckWaiver(std::string_view waiver) {
  const std::string_view check = waiver.substr(waiver.find('=') + 1);
  if (std::ranges::count(kChecks, check) > 0) return absl::OkStatus();
  return InvalidArgument("{} is not a check; they are {}", Quote(check),
                         fmt::format("{}", fmt::join(kChecks, ", ")));
}

Scale Checks::OfWhole(const TableInfo& table, const GivenRows& given) {
  const auto found = parent_.tables.find(table.name);
  const bool replaces = found != parent_.tables.end();
  CheckFinite(table, given);
  if (replaces) {
    CheckShape(table, given.keys, found->second);
    CheckOverlap(table, given.keys, found->second);
  } else if (table.rows == 0) {
    Report(table, "empty", "it has no rows", std::nullopt);
  }
  const auto scale = replaces ? found->second.scale : std::nullopt;
  CheckZeros(table, given, scale, /*share=*/1);
  if (scale && table.row_shape == found->second.info.row_shape) {
    CheckNorms(table, given, *scale, /*share=*/1);
  }
  const Survey& survey = given.survey;
  return {survey.median_norm, survey.median_norm, survey.largest,
          survey.zero_share};
}

std::optional<Scale> Checks::OfDelta(const TableInfo& table,
                                     const GivenRows& given) {
  const StoredTable& old = parent_.tables.at(table.name);
  const Survey& survey = given.survey;
  CheckFinite(table, given);
  if (given.rows_deleted > 0) {
    const Id deleted = IdAt(given.deleted, 0);
    const int64_t fewer = std::min(table.rows, old.info.rows);
    if (LosesRows(table, old.info)) {
      Report(table, table.rows == 0 ? "empty" : "rows-lost",
             RowCounts(table, old.info), deleted);
    }
    if (const double shared = Ratio(old.info.rows - given.rows_deleted, fewer);
        fewer > 0 && shared < kLeastKeysShared) {
      Report(table, "key-overlap", SharedKeys(shared), deleted);
    }
  }
  const double share = Ratio(survey.rows, std::max<int64_t>(table.rows, 1));
  CheckZeros(table, given, old.scale, share);
  if (!old.scale) return std::nullopt;
  CheckNorms(table, given, *old.scale, share);

  // A delta moves an estimate as far as its share of the rows.
  Scale scale = *old.scale;
  scale.largest = std::max(scale.largest, survey.largest);
  scale.zero_share = std::lerp(scale.zero_share, survey.zero_share, share);
  if (const double median = survey.median_norm; median > 0) {
    const auto moved = [&](double from) {
      return from > 0 ? from * std::pow(median / from, share) : median;
    };
    const double least = moved(scale.least_median);
    scale.least_median =
        scale.least_median > 0 ? std::min(scale.least_median, least) : least;
    scale.most_median = std::max(scale.most_median, moved(scale.most_median));
  }
  return scale;
}

void Checks::OfName(const std::string& table, const std::string& carried_over) {
  if (parent_.tables.contains(table) || !IsNearMiss(table, carried_over))
    return;
  Report({.name = table}, "similar-name",
         fmt::format("it is new, and table {} carries over unchanged",
                     Quote(carried_over)),
         std::nullopt);
}

void Checks::Report(const TableInfo& table, std::string_view check,
                    std::string_view cause, std::optional<Id> row) {
  ROWCALL_ASSERT(CheckWaiver(check).ok());
  if (options_.waived.contains(check) ||
      options_.waived.contains(fmt::format("{}={}", table.name, check))) {
    return;
  }
  std::string message = fmt::format("table {} fails the check {}: {}",
                                    Quote(table.name), check, cause);
  if (row) {
    message += fmt::format("; look at {} {}",
                           table.key_type == KeyType::kDense ? "row" : "key",
                           ShowId(*row));
  }
  findings_.push_back(
      {table.name, std::string(check), std::move(message), std::move(row)});
}

void Checks::CheckFinite(const TableInfo& table, const GivenRows& given) {
  const Survey& survey = given.survey;
  if (survey.not_finite == 0) return;
  Report(table, "not-finite",
         fmt::format("there is a NaN or an infinity in {} of {} rows",
                     survey.not_finite, survey.rows),
         IdAt(given.keys, survey.not_finite_row));
}

void Checks::CheckZeros(const TableInfo& table, const GivenRows& given,
                        const std::optional<Scale>& old, double share) {
  const Survey& survey = given.survey;
  const auto falls_to = [&](double zero_share) {
    return 1 - zero_share < kLeastNonZeroKept * (1 - old->zero_share);
  };
  // A delta may well blank a few rows, since a dense table cannot delete them.
  const bool nearly_all =
      survey.zero_share >= kNearlyAllZero &&
      (share >= kMostRows || survey.rows >= kFewestZeroRowsInDelta);
  const bool fails =
      old ? falls_to(std::lerp(old->zero_share, survey.zero_share,
                               nearly_all ? 1 : share))
          : nearly_all;
  if (!fails) return;
  Report(table, "zeros",
         fmt::format("about {:.0f}% of {} rows are all zeros",
                     100 * survey.zero_share, survey.rows),
         IdAt(given.keys, survey.zero_row));
}

void Checks::CheckNorms(const TableInfo& table, const GivenRows& given,
                        const Scale& old, double share) {
  const Survey& survey = given.survey;
  const double median = survey.median_norm;
  const double nearest =
      std::min(std::max(median, old.least_median), old.most_median);
  // The few rows of a small delta may be the hottest, or the newest.
  if (share >= kMostRows && median > 0 && nearest > 0 &&
      std::max(median / nearest, nearest / median) > kLargestJump) {
    Report(table, "norms",
           fmt::format("the median norm of its rows is {:.3g}, but was {:.3g}",
                       median, nearest),
           IdAt(given.keys, survey.median_row));
  } else if (old.largest > 0 && survey.largest > kLargestJump * old.largest) {
    Report(table, "norms",
           fmt::format("its largest value has the size {:.3g}, but had {:.3g}",
                       survey.largest, old.largest),
           IdAt(given.keys, survey.largest_row));
  }
}

void Checks::CheckShape(const TableInfo& table, const Keys& keys,
                        const StoredTable& old) {
  const auto any_row =
      table.rows > 0 ? std::optional(IdAt(keys, 0)) : std::nullopt;
  if (table.row_shape != old.info.row_shape) {
    Report(table, "width",
           fmt::format("its rows have the shape {}, but had {}",
                       FormatShape(table.row_shape),
                       FormatShape(old.info.row_shape)),
           any_row);
  }
  const bool same_keys = table.key_type == old.info.key_type;
  const auto lost = [&]() -> std::optional<Id> {
    if (old.info.key_type == KeyType::kDense) return same_keys ? table.rows : 0;
    return FindLostKey(folder_, old, same_keys ? keys : Keys())
        .value_or(std::nullopt);
  };
  // A row that has gone is named as the old table named it.
  if (!same_keys) {
    Report(old.info, "key-type",
           fmt::format("it is read by {}, but was read by {}",
                       HowRowsAreFound(table), HowRowsAreFound(old.info)),
           lost());
  }
  if (table.rows == 0 || LosesRows(table, old.info)) {
    Report(old.info, table.rows == 0 ? "empty" : "rows-lost",
           RowCounts(table, old.info),
           old.info.rows > 0 ? lost() : std::nullopt);
  }
}

void Checks::CheckOverlap(const TableInfo& table, const Keys& keys,
                          const StoredTable& old) {
  if (table.key_type == KeyType::kDense || table.key_type != old.info.key_type)
    return;
  const absl::StatusOr<Overlap> overlap = EstimateOverlap(folder_, old, keys);
  if (!overlap.ok() || overlap->share >= kLeastKeysShared) return;
  Report(table, "key-overlap", SharedKeys(overlap->share), overlap->new_key);
}

}  // namespace rowcall
