#include "core/formats/text/csv_columns.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <span>

#include "absl/strings/ascii.h"
#include "core/base/advice.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/text/row_numbers.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

using Indices = std::vector<size_t>;

// The columns that `predicate` accepts, of those that are not `taken`.
template <typename Predicate>
Indices Where(const CsvSample& sample, Predicate predicate,
              const Indices& taken = {}) {
  std::vector<bool> skipped(sample.columns.size());
  for (const size_t i : taken) skipped[i] = true;
  Indices found;
  for (size_t i = 0; i < sample.columns.size(); ++i) {
    if (!skipped[i] && predicate(i, sample.columns[i])) found.push_back(i);
  }
  return found;
}

bool AnyColumn(size_t /*i*/, const CsvColumn& /*column*/) { return true; }

bool Mostly(int64_t count, const CsvColumn& column) {
  return 2 * count > column.counts.filled();
}

bool IsDistinct(const CsvColumn& column) {
  const std::set<std::string_view> cells(column.cells.begin(),
                                         column.cells.end());
  return cells.size() == column.cells.size();
}

bool IsWhole(const CsvColumn& column) {
  return std::ranges::all_of(column.cells, [&](const std::string& cell) {
    const std::optional<float> value = ParseNumber(cell, column.counts.point());
    return value && *value == std::trunc(*value);
  });
}

// The column that `choice` names or, failing that, numbers from 1.
absl::StatusOr<size_t> FindColumn(const CsvSample& sample,
                                  std::string_view choice) {
  const Indices named = Where(sample, [&](size_t, const CsvColumn& column) {
    return column.name == choice;
  });
  if (!named.empty()) return named[0];
  const int64_t number = ParseIntegerKey(choice).value_or(0);
  if (number >= 1 && number <= std::ssize(sample.columns)) return number - 1;
  return NotFound(
      "it has no column {}; give the name or the number, from 1 to {}, of one "
      "of {}",
      Quote(choice), sample.columns.size(),
      DescribeColumns(sample, Where(sample, AnyColumn)));
}

// COLUMN or FIRST..LAST, from FILE:TENSOR.
absl::StatusOr<Indices> NamedValues(const CsvSample& sample,
                                    std::string_view choice) {
  const size_t dots = choice.find("..");
  ASSIGN_OR_RETURN(const size_t first,
                   FindColumn(sample, choice.substr(0, dots)));
  if (dots == std::string_view::npos) return Indices{first};
  ASSIGN_OR_RETURN(const size_t last,
                   FindColumn(sample, choice.substr(dots + 2)));
  if (last < first) {
    return InvalidArgument("the range of columns {} runs backwards",
                           Quote(choice));
  }
  return Where(sample,
               [&](size_t i, auto&) { return i >= first && i <= last; });
}

// Columns named as "dim_0", "dim_1", ... are, if they are most of the numeric
// ones. They come in the order of their numbers, which sorting by name upsets.
Indices FindSeries(const CsvSample& sample) {
  std::map<std::string_view, std::multimap<int64_t, size_t>> by_prefix;
  size_t numeric = 0;
  size_t fractional = 0;
  for (size_t i = 0; i < sample.columns.size(); ++i) {
    const std::string_view name = sample.columns[i].name;
    const size_t digits = name.find_last_not_of("0123456789") + 1;
    if (const auto number = ParseIntegerKey(name.substr(digits))) {
      by_prefix[name.substr(0, digits)].emplace(*number, i);
    }
    if (sample.columns[i].role == KeyName::kId) continue;
    numeric += sample.columns[i].counts.numbers() > 0 ? 1 : 0;
    fractional += sample.columns[i].counts.fractions() > 0 ? 1 : 0;
  }
  // Beside fractions, whole numbers are more likely counts and categories.
  if (fractional > 0) numeric = fractional;
  Indices series;
  for (const auto& [prefix, columns] : by_prefix) {
    if (columns.size() < 2 || 2 * columns.size() <= numeric) continue;
    for (const auto& [number, column] : columns) series.push_back(column);
    break;
  }
  return series;
}

// The columns that are values whichever holds the keys. Perhaps none.
absl::StatusOr<Indices> EvidentValues(const CsvSample& sample,
                                      const ReadOptions& options,
                                      std::optional<size_t> key) {
  if (!options.tensor.empty()) return NamedValues(sample, options.tensor);
  Indices values = Where(sample, [&](size_t i, const CsvColumn& column) {
    return i != key && Mostly(column.counts.vectors(), column);
  });
  if (values.size() > 1) {
    return InvalidArgument(
        "line {}: there are vectors in {}; choose one as FILE:COLUMN",
        sample.first_line, DescribeColumns(sample, values));
  }
  if (values.empty()) {
    values = FindSeries(sample);
    std::erase(values, key);
  } else if (sample.columns[values[0]].counts.bracketed > 0) {
    return values;
  }
  const auto fractional = [&](size_t i, const CsvColumn& column) {
    return i != key && column.role != KeyName::kId &&
           Mostly(column.counts.fractions(), column);
  };
  const Indices others = Where(sample, fractional, values);
  if (values.empty() || others.empty()) return values;
  return InvalidArgument(
      "line {}: the values seem to be in {}, but there are more in {}; say "
      "which to read as FILE:COLUMN or FILE:FIRST..LAST",
      sample.first_line, DescribeColumns(sample, values),
      DescribeColumns(sample, others));
}

// How likely a column is to hold the keys; 0 if it cannot.
int KeyRank(const CsvColumn& column, size_t i, bool values_known) {
  const CellCounts& counts = column.counts;
  if (column.role == KeyName::kId) return 4;
  if (counts.filled() == 0 || Mostly(counts.fractions(), column)) return 0;
  if (column.role == KeyName::kIndex && counts.texts == 0) return 2;
  if (column.role == KeyName::kNoun || Mostly(counts.texts, column) ||
      (i == 0 && counts.fractions() <= counts.texts)) {
    return 3;
  }
  return values_known ? 1 : 0;
}

// A first column of whole numbers, which no name and no text marks as keys.
absl::StatusOr<std::optional<size_t>> JudgeFirstColumn(
    const CsvSample& sample, const ReadOptions& options) {
  const CsvColumn& first = sample.columns[0];
  if (options.separate_keys || sample.columns.size() == 1 || !IsWhole(first)) {
    return std::nullopt;
  }
  const auto others = std::span(sample.columns).subspan(1);
  if (first.counts.fractions() > 0) {
    // Written as floats, they are in doubt only if they stand out as ids would.
    if (first.cells.size() < 3 || !IsDistinct(first) ||
        std::ranges::any_of(others, IsWhole)) {
      return std::nullopt;
    }
  } else if (!sample.has_header && IsDistinct(first) &&
             std::ranges::all_of(others, [](const CsvColumn& column) {
               return column.counts.fractions() > 0;
             })) {
    return 0;
  }
  return InvalidArgument(
      "line {}: the whole numbers in {} could be ids or values{}",
      sample.first_line, DescribeColumn(sample, 0),
      Advise(&Wording::ids_or_values, options.table));
}

// The same doubt, where each line is one vector.
absl::Status CheckFirstValues(const CsvSample& sample,
                              const ReadOptions& options) {
  std::set<std::string_view> firsts;
  bool fractions = false;
  for (const std::string& cell : sample.columns[0].cells) {
    const std::vector<std::string_view> values = SplitText(cell, "[](),");
    if (values.size() < 2 || !IsInteger(values[0]) ||
        !firsts.insert(values[0]).second) {
      return absl::OkStatus();
    }
    fractions |= !IsInteger(values[1]);
  }
  if (firsts.size() < 3 || !fractions) return absl::OkStatus();
  return InvalidArgument(
      "line {}: the whole number that starts each vector could be an id or a "
      "value{}",
      sample.first_line, Advise(&Wording::ids_or_values, options.table));
}

absl::Status RivalKeysError(const CsvSample& sample, const Indices& rivals,
                            const ReadOptions& options) {
  return InvalidArgument("line {}: the keys could be in any of {}{}",
                         sample.first_line, DescribeColumns(sample, rivals),
                         Advise(&Wording::choose_key_column, options.table));
}

bool HasDistinctIntegers(size_t /*i*/, const CsvColumn& column) {
  return column.counts.integers > 0 &&
         column.counts.integers == column.counts.filled() && IsDistinct(column);
}

// pandas and R write an index whether or not it means anything. If it counts up
// from the start, another column of distinct integers may as well be the ids.
absl::Status CheckIndex(const CsvSample& sample, size_t index,
                        const Indices& values, const ReadOptions& options) {
  NumberRange range;
  for (const std::string& cell : sample.columns[index].cells) range.Add(cell);
  if (!range.ascending() || range.lowest() > 1) return absl::OkStatus();
  const auto has_fractions = [](size_t, const CsvColumn& column) {
    return column.counts.fractions() > 0;
  };
  const Indices rivals = Where(sample, HasDistinctIntegers, values);
  if (rivals.size() < 2 ||
      (values.empty() && Where(sample, has_fractions).empty())) {
    return absl::OkStatus();
  }
  return RivalKeysError(sample, rivals, options);
}

absl::StatusOr<std::optional<size_t>> GuessKey(const CsvSample& sample,
                                               const Indices& values,
                                               const ReadOptions& options) {
  std::map<int, Indices> by_rank;
  for (const size_t i : Where(sample, AnyColumn, values)) {
    by_rank[KeyRank(sample.columns[i], i, !values.empty())].push_back(i);
  }
  by_rank.erase(0);
  if (by_rank.empty()) {
    if (!values.empty()) return std::nullopt;
    return JudgeFirstColumn(sample, options);
  }
  const Indices& best = by_rank.rbegin()->second;
  Indices distinct = best;
  std::erase_if(distinct,
                [&](size_t i) { return !IsDistinct(sample.columns[i]); });
  // Repeats can rule out a later column, such as a category. In the earliest
  // they are more likely a fault, which must not hand the keys to another.
  if (best.size() > 1 && distinct != Indices{best[0]}) {
    return RivalKeysError(sample, best, options);
  }
  const CsvColumn& column = sample.columns[best[0]];
  if (column.role == KeyName::kIndex) {
    RETURN_IF_ERROR(CheckIndex(sample, best[0], values, options));
  }
  if (values.empty() && column.role == KeyName::kOther &&
      Mostly(column.counts.numbers(), column) && column.counts.texts == 0) {
    return JudgeFirstColumn(sample, options);
  }
  return best[0];
}

// Whether a column is surely not one of values, however they were spoiled.
bool IsProse(const CsvColumn& column) {
  return Mostly(column.counts.texts, column) &&
         std::ranges::none_of(column.cells, [](const std::string& cell) {
           return std::ranges::any_of(cell, absl::ascii_isdigit);
         });
}

void WarnOfUnread(const CsvSample& sample, const CsvColumns& chosen,
                  const ReadOptions& options) {
  Indices ids;
  Indices others;
  for (const size_t i : Where(sample, AnyColumn, chosen.values)) {
    const CsvColumn& column = sample.columns[i];
    if (i == chosen.key || column.counts.filled() == 0) continue;
    const bool could_be_ids =
        column.role == KeyName::kId ||
        (IsDistinct(column) &&
         (Mostly(column.counts.texts, column) || IsWhole(column)));
    (could_be_ids ? ids : others).push_back(i);
  }
  if (!ids.empty()) {
    spdlog::warn("{}: ignoring {}, which could be ids", Quote(options.path),
                 DescribeColumns(sample, ids));
  }
  if (!others.empty() && options.tensor.empty()) {
    spdlog::warn("{}: ignoring {}", Quote(options.path),
                 DescribeColumns(sample, others));
  }
}

}  // namespace

absl::StatusOr<CsvColumns> ChooseColumns(const CsvSample& sample,
                                         const ReadOptions& options) {
  CsvColumns chosen;
  if (options.text.key_column && options.text.key_column != "none") {
    ASSIGN_OR_RETURN(chosen.key,
                     FindKeyColumn(sample, *options.text.key_column));
  }
  ASSIGN_OR_RETURN(chosen.values, EvidentValues(sample, options, chosen.key));
  if (!options.text.key_column) {
    ASSIGN_OR_RETURN(chosen.key, GuessKey(sample, chosen.values, options));
  }
  if (chosen.values.empty()) {
    chosen.values = Where(sample, [&](size_t i, const CsvColumn& column) {
      const bool label = column.role >= KeyName::kNoun || IsProse(column) ||
                         (column.role == KeyName::kIndex && i == 0);
      return i != chosen.key && !(sample.has_header && label);
    });
  }
  if (chosen.values.empty()) {
    return InvalidArgument("line {}: no column is left for the values",
                           sample.first_line);
  }

  CellCounts all;
  for (const size_t i : chosen.values) {
    all.with_point += sample.columns[i].counts.with_point;
    all.with_comma += sample.columns[i].counts.with_comma;
  }
  chosen.point = all.point();
  chosen.vector_in_cell = chosen.values.size() == 1 &&
                          sample.columns[chosen.values[0]].counts.vectors() > 0;

  if (chosen.vector_in_cell && sample.columns.size() == 1 &&
      !options.text.key_column && !options.separate_keys &&
      options.tensor.empty()) {
    RETURN_IF_ERROR(CheckFirstValues(sample, options));
  }
  WarnOfUnread(sample, chosen, options);
  return chosen;
}

absl::StatusOr<size_t> FindKeyColumn(const CsvSample& sample,
                                     std::string_view choice) {
  const int64_t number = ParseIntegerKey(choice).value_or(0);
  if (number >= 1 && number <= std::ssize(sample.columns)) return number - 1;
  return FindColumn(sample, choice);
}

std::string DescribeColumn(const CsvSample& sample, size_t column) {
  const std::string& name = sample.columns[column].name;
  return "column " + (name.empty() ? std::to_string(column + 1) : Quote(name));
}

std::string DescribeColumns(const CsvSample& sample, const Indices& columns) {
  constexpr size_t kMostListed = 6;
  std::string text;
  for (size_t i = 0; i < std::min(columns.size(), kMostListed); ++i) {
    text += (i == 0 ? "" : ", ") + DescribeColumn(sample, columns[i]);
  }
  return columns.size() > kMostListed ? text + " and more" : text;
}

}  // namespace rowcall
