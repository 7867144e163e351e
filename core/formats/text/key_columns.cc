#include "core/formats/text/key_columns.h"

#include <algorithm>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/text/column_names.h"
#include "core/formats/text/csv_columns.h"
#include "core/formats/text/csv_sample.h"
#include "core/formats/text/key_choice.h"
#include "core/formats/text/key_header.h"
#include "core/formats/text/key_list.h"
#include "core/formats/text/numbers.h"
#include "core/formats/text/row_numbers.h"

namespace rowcall {
namespace {

bool IsEmpty(std::string_view cell) { return cell.empty(); }

// Moves to the next record that has anything in it.
bool NextFilled(Records& records) {
  while (records.Next()) {
    if (!std::ranges::all_of(records.cells(), IsEmpty)) return true;
  }
  return false;
}

int64_t CountBelow(Records records) {
  int64_t below = 0;
  while (NextFilled(records)) ++below;
  return below;
}

// Moves from the first record past at most `most` titles, which fill fewer
// cells than the rows do.
void SkipTitles(Records& records, int64_t most) {
  const auto filled = [](const Records& record) {
    return std::ssize(record.cells()) -
           std::ranges::count_if(record.cells(), IsEmpty);
  };
  int64_t widest = 0;
  for (Records ahead = records; most > 0 && NextFilled(ahead);) {
    widest = std::max(widest, filled(ahead));
  }
  for (; most > 0 && filled(records) < widest; --most) {
    // pandas' header has an empty cell above its index.
    const auto& cells = records.cells();
    if (cells[0].empty() && filled(records) + 1 == widest &&
        std::ranges::any_of(cells, NamesKeys)) {
      return;
    }
    NextFilled(records);
  }
}

// A column's own name may have an "@" in it.
NamedKeyColumns ParseNames(std::string_view choice, const Records& header) {
  const size_t at = choice.rfind('@');
  if (at == std::string_view::npos ||
      std::ranges::count(header.cells(), choice) > 0) {
    return {.keys = choice};
  }
  return {choice.substr(0, at), choice.substr(at + 1)};
}

// FILE:2 gives a column by its number, and says that there is no header.
bool IsNumbered(const NamedKeyColumns& named) {
  return ParseIntegerKey(named.keys) > 0;
}

// The columns, with their names if the current record is a header.
absl::StatusOr<CsvSample> FindHeader(const Records& records,
                                     const NamedKeyColumns& named,
                                     const ReadOptions& options,
                                     std::optional<int64_t> rows) {
  CsvSample sample = {.first_line = records.line()};
  std::vector<CsvColumn>& columns = sample.columns;
  CellCounts counts;
  for (const std::string_view cell : records.cells()) {
    columns.push_back({std::string(Trim(cell)), ClassifyName(cell)});
    counts.Add(cell);
  }
  while (columns.size() > 1 && columns.back().name.empty()) columns.pop_back();

  if (columns.size() == 1) {
    Records next = records;
    const std::string_view second = NextFilled(next) ? next.cells()[0] : "";
    ASSIGN_OR_RETURN(sample.has_header,
                     IsLoneHeader({columns[0].name, second, sample.first_line,
                                   CountBelow(records)},
                                  rows, options));
  } else if (named.keys.empty()) {
    // The projector's rule is that several columns have a header. A vocabulary
    // with counts or scores has none, and a pandas Series has ",0".
    sample.has_header = counts.numbers() == 0 ||
                        (columns[0].name.empty() && columns[1].name == "0");
  } else {
    // pandas' index has no name to give in place of its number.
    sample.has_header = !IsNumbered(named) || (columns[0].name.empty() &&
                                               CountBelow(records) == rows);
  }
  if (!sample.has_header) std::ranges::fill(columns, CsvColumn());
  return sample;
}

// Calls `use` with the cells of each row. `records` is at the first record.
template <typename Use>
absl::Status ForEachRow(Records records, const CsvSample& sample, Use use) {
  for (bool more = !sample.has_header || NextFilled(records); more;
       more = NextFilled(records)) {
    RETURN_IF_ERROR(records.CheckWidth());
    RETURN_IF_ERROR(use(records.cells(), records.line()));
  }
  return absl::OkStatus();
}

absl::Status WidthError(int64_t line, size_t cells, const CsvSample& sample) {
  return InvalidArgument(
      "line {} has {} cells, but the first line has {}; put a key in quotes if "
      "it holds the delimiter",
      line, cells, sample.columns.size());
}

absl::StatusOr<std::vector<KeyFileColumn>> Survey(const Records& records,
                                                  const CsvSample& sample,
                                                  char delimiter) {
  constexpr size_t kSampleCells = 20'000;
  const size_t width = sample.columns.size();
  std::vector<KeyFileColumn> columns(width);
  std::set<std::pair<size_t, size_t>> seen;  // Columns, and hashes of cells.
  std::vector<int64_t> numbers(width);
  size_t sampled = 0;
  const auto add = [&](const auto& cells, int64_t line) {
    // Without a header, a first line such as "New York 2" may be the odd one.
    const bool may_be_short = sample.has_header || delimiter == '\t';
    if (cells.size() < width
            ? !may_be_short
            : !std::all_of(cells.begin() + width, cells.end(), IsEmpty)) {
      return WidthError(line, cells.size(), sample);
    }
    for (size_t i = 0; i < width; ++i) {
      const std::string_view cell = i < cells.size() ? Trim(cells[i]) : "";
      KeyFileColumn& column = columns[i];
      column.range.Add(cell);
      if (sampled >= kSampleCells) continue;
      const size_t hash = std::hash<std::string_view>()(cell);
      const bool fresh = !cell.empty() && seen.emplace(i, hash).second;
      column.distinct &= fresh;
      const bool number = ParseNumber(cell, '.').has_value();
      numbers[i] += fresh && (number || ParseWholeNumber(cell)) ? 1 : 0;
      column.mostly_numbers = 2 * numbers[i] > column.range.size();
      column.fractions |= number && !column.range.whole() &&
                          cell.find('.') != std::string_view::npos;
      column.padded &= i > 0 && i < cells.size() && cells[i].starts_with(' ');
      column.spaces |= cell.find(' ') != std::string_view::npos;
    }
    sampled += width;
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ForEachRow(records, sample, add));
  return columns;
}

absl::Status CheckCount(const CsvSample& sample,
                        const std::vector<KeyFileColumn>& columns,
                        const KeyChoice& choice, std::string_view first,
                        int64_t rows) {
  const int64_t count = columns[0].range.size();
  if (count == rows) return absl::OkStatus();
  for (size_t i = 0; i < columns.size(); ++i) {
    const NumberRange& range = columns[i].range;
    if (i == choice.keys || count > rows || !columns[i].distinct ||
        !(range.CountsFrom(0) || range.CountsFrom(1) || range.CountsFrom(2))) {
      continue;
    }
    return InvalidArgument(
        "it has {} keys for {} rows{}", count, rows,
        range.Hint("the numbers in " + DescribeColumn(sample, i)));
  }
  if (sample.has_header && count + 1 == rows) {
    return InvalidArgument(
        "it has {} keys for {} rows; if line 1 is not a header, give the "
        "column's number, as in FILE:{}",
        count, rows, choice.keys + 1);
  }
  return CountError(count, rows, sample.has_header ? "" : first);
}

}  // namespace

absl::StatusOr<KeyFile> ReadKeyColumns(const Lines& lines, char delimiter,
                                       const ReadOptions& options,
                                       std::optional<int64_t> rows) {
  KeyList keys(options.text.key_type);
  KeyFile file;
  Records records(lines, delimiter);
  if (!NextFilled(records)) {
    if (rows > 0) return CountError(0, *rows, "");
    ASSIGN_OR_RETURN(file.keys, keys.Finish());
    return file;
  }
  // Only lines that are too many for a header and the keys can be titles.
  if (rows ||
      (options.deleting && !IsNumbered(ParseNames(options.tensor, records)))) {
    SkipTitles(records, CountBelow(records) - rows.value_or(0));
  }
  RETURN_IF_ERROR(records.CheckWidth());
  const NamedKeyColumns named = ParseNames(options.tensor, records);
  ASSIGN_OR_RETURN(const CsvSample sample,
                   FindHeader(records, named, options, rows));
  ASSIGN_OR_RETURN(const auto columns, Survey(records, sample, delimiter));
  KeyChoice choice;
  if (columns.size() > 1) {
    ASSIGN_OR_RETURN(choice, ChooseKeyColumns(sample, columns, named, options));
  }
  if (rows) {
    RETURN_IF_ERROR(CheckCount(sample, columns, choice,
                               Trim(records.cells()[choice.keys]), *rows));
  }

  KeyList numbers(KeyType::kInteger);
  const auto add = [&](const auto& cells, int64_t line) -> absl::Status {
    if (std::max(choice.keys, choice.rows.value_or(0)) >= cells.size()) {
      return WidthError(line, cells.size(), sample);
    }
    if (choice.rows && columns[*choice.rows].range.whole()) {
      RETURN_IF_ERROR(numbers.Add(cells[*choice.rows], line));
    }
    std::string_view key = cells[choice.keys];
    if (columns[choice.keys].padded && key.starts_with(' '))
      key.remove_prefix(1);
    return keys.Add(key, line);
  };
  RETURN_IF_ERROR(ForEachRow(records, sample, add));
  if (rows) RETURN_IF_ERROR(keys.CheckNotMangled(options));
  ASSIGN_OR_RETURN(file.keys, keys.Finish());
  file.from = DescribeColumn(sample, choice.keys);
  if (!choice.rows) return file;
  return PlaceKeys(std::move(file), numbers, columns[*choice.rows].range,
                   DescribeColumn(sample, *choice.rows));
}

}  // namespace rowcall
