#include "core/formats/text/key_lines.h"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/text/csv_columns.h"
#include "core/formats/text/csv_sample.h"
#include "core/formats/text/key_list.h"
#include "core/formats/text/lines.h"
#include "core/formats/text/numbers.h"
#include "core/formats/text/text_file.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

int64_t CountFilled(Lines lines) {
  int64_t count = 0;
  while (lines.NextFilled()) ++count;
  return count;
}

bool NamesKeys(std::string_view cell) {
  return ClassifyName(cell) >= KeyName::kNoun;
}

// Whether the first record with several cells is a header that names keys.
bool HasKeyHeader(const Lines& lines, char delimiter) {
  for (Records records(lines, delimiter); records.Next();) {
    if (records.cells().size() == 1) continue;
    return std::ranges::any_of(records.cells(), NamesKeys);
  }
  return false;
}

// The delimiter, if the lines have columns.
std::optional<char> FindKeyDelimiter(const Lines& lines,
                                     const ReadOptions& options,
                                     std::optional<int64_t> rows) {
  constexpr int kSampleLines = 16;
  int sampled = 0;
  std::map<char, int> lines_with;
  for (Lines ahead = lines; sampled < kSampleLines; ++sampled) {
    const std::optional<std::string_view> line = ahead.NextFilled();
    if (!line) break;
    for (const char c : {'\t', ';', ','}) {
      lines_with[c] += line->find(c) != std::string_view::npos ? 1 : 0;
    }
  }
  // One key may hold a tab; a table has them on most lines.
  if (2 * lines_with['\t'] > sampled) return '\t';
  const char delimiter = 2 * lines_with[';'] > sampled ? ';' : ',';
  const std::string path = absl::AsciiStrToLower(options.path);
  if (path.ends_with(".csv") || path.ends_with(".csv.gz") ||
      (2 * lines_with[delimiter] > sampled && HasKeyHeader(lines, delimiter) &&
       CountFilled(lines) != rows)) {
    return delimiter;
  }
  return std::nullopt;
}

// FILE:2 gives a column by its number, and says that there is no header.
bool IsNumbered(const ReadOptions& options) {
  return ParseIntegerKey(options.tensor) > 0;
}

// Whether `first` is the header of a single column, which may have none.
// `one_too_many` says that the keys would outnumber the rows with it.
absl::StatusOr<bool> IsLoneHeader(std::string_view first, int64_t line,
                                  bool one_too_many,
                                  const ReadOptions& options) {
  if (options.tensor == "1") return false;
  if (!options.tensor.empty()) {
    if (first == options.tensor) return true;
    return NotFound("it has one column, and line {} is {}, not the header {}",
                    line, Quote(first), Quote(options.tensor));
  }
  if (!NamesKeys(first)) return false;
  if (options.text.key_type == KeyType::kInteger) return true;
  if (!options.deleting) {
    return one_too_many && ClassifyName(first) == KeyName::kId;
  }
  return InvalidArgument(
      "line {0}: {1} could be a header or a key; write FILE:{1} for a header "
      "or FILE:1 for a key",
      line, Quote(first));
}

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

absl::Status CountError(int64_t keys, int64_t rows, std::string_view first) {
  return InvalidArgument(
      "it has {} keys for {} rows{}", keys, rows,
      keys == rows + 1 && !first.empty()
          ? fmt::format("; if line 1 is a header, name its column as FILE:{}",
                        Quote(first))
          : "");
}

struct KeyColumn {
  size_t index = 0;
  bool header = false;
};

// `sample` has the cells of the first record below any titles, as names.
absl::StatusOr<KeyColumn> ChooseKeyColumn(const CsvSample& sample,
                                          bool one_too_many,
                                          const ReadOptions& options) {
  const std::vector<CsvColumn>& columns = sample.columns;
  if (columns.size() == 1) {
    ASSIGN_OR_RETURN(const bool header,
                     IsLoneHeader(columns[0].name, sample.first_line,
                                  one_too_many, options));
    return KeyColumn{0, header};
  }
  if (!options.tensor.empty()) {
    ASSIGN_OR_RETURN(const size_t index, FindKeyColumn(sample, options.tensor));
    return KeyColumn{index, !IsNumbered(options)};
  }
  // The projector's rule is that several columns have a header. A vocabulary
  // with counts or scores has none, and a pandas Series has ",0".
  CellCounts counts;
  for (const CsvColumn& column : columns) counts.Add(column.name);
  const bool header = counts.numbers() == 0 ||
                      (columns[0].name.empty() && columns[1].name == "0");
  const auto rank = [](const CsvColumn& column) {
    return column.role == KeyName::kIndex ? -1 : static_cast<int>(column.role);
  };
  const auto best = std::ranges::max_element(columns, {}, rank);
  if (options.deleting &&
      (!header || best->role < KeyName::kNoun ||
       std::ranges::count(columns, rank(*best), rank) > 1)) {
    return InvalidArgument(
        "line {} has {} cells; put one key on each line, or choose their "
        "column as FILE:NAME or, if there is no header, as FILE:NUMBER",
        sample.first_line, columns.size());
  }
  if (!header) return KeyColumn();
  return KeyColumn{static_cast<size_t>(best - columns.begin()), true};
}

absl::Status AddColumn(const Lines& lines, char delimiter,
                       const ReadOptions& options, std::optional<int64_t> rows,
                       KeyList& keys) {
  Records records(lines, delimiter);
  if (!NextFilled(records)) {
    return rows > 0 ? CountError(0, *rows, "") : absl::OkStatus();
  }
  // Only lines that are too many for a header and the keys can be titles.
  if (rows || (options.deleting && !IsNumbered(options))) {
    SkipTitles(records, CountBelow(records) - rows.value_or(0));
  }
  RETURN_IF_ERROR(records.CheckWidth());
  CsvSample sample = {.first_line = records.line()};
  for (const std::string_view cell : records.cells()) {
    sample.columns.push_back({std::string(Trim(cell)), ClassifyName(cell)});
  }
  while (sample.columns.size() > 1 && sample.columns.back().name.empty()) {
    sample.columns.pop_back();
  }
  const bool one_too_many =
      sample.columns.size() == 1 && CountBelow(records) == rows;
  ASSIGN_OR_RETURN(const KeyColumn chosen,
                   ChooseKeyColumn(sample, one_too_many, options));
  const auto [column, header] = chosen;

  int64_t count = 0;
  for (bool more = !header || NextFilled(records); more;
       more = NextFilled(records)) {
    RETURN_IF_ERROR(records.CheckWidth());
    const auto& cells = records.cells();
    const size_t width = std::min(cells.size(), sample.columns.size());
    if (column >= width ||
        !std::all_of(cells.begin() + width, cells.end(), IsEmpty)) {
      return InvalidArgument("line {} has {} cells, but the first line has {}",
                             records.line(), cells.size(),
                             sample.columns.size());
    }
    RETURN_IF_ERROR(keys.Add(cells[column], records.line()));
    ++count;
  }
  if (!rows || count == rows) return absl::OkStatus();
  if (header && count + 1 == rows) {
    return InvalidArgument(
        "it has {} keys for {} rows; if line 1 is not a header, give the "
        "column's number, as in FILE:{}",
        count, *rows, column + 1);
  }
  return CountError(count, *rows, header ? "" : sample.columns[column].name);
}

absl::Status AddLines(Lines lines, const ReadOptions& options,
                      std::optional<int64_t> rows, KeyList& keys) {
  Lines below = lines;
  const std::string_view first = Trim(below.NextFilled().value_or(""));
  const bool one_too_many = NamesKeys(first) && CountFilled(below) == rows;
  ASSIGN_OR_RETURN(const bool header,
                   IsLoneHeader(first, below.number(), one_too_many, options));
  if (header) lines = below;

  // Some vocabularies hold " " or "". Such lines are keys if the count needs
  // them, though never empty ones at the end.
  int64_t filled = 0;
  int64_t not_empty = 0;
  int64_t up_to_last = 0;
  for (Lines ahead = lines; const auto line = ahead.Next();) {
    if (line->empty()) continue;
    filled += Trim(*line).empty() ? 0 : 1;
    ++not_empty;
    up_to_last = ahead.number() - lines.number();
  }
  const int64_t count = rows.value_or(filled);
  if (count != filled && count != not_empty && count != up_to_last) {
    return CountError(filled, count, header ? "" : first);
  }
  for (int64_t added = 0; added < count;) {
    const std::optional<std::string_view> next = lines.Next();
    if (!next) return DataLoss("it changed while it was being read");
    const std::string_view line = *next;
    if (Trim(line).empty()) {
      if (count == filled || (line.empty() && count == not_empty)) continue;
      if (line.empty()) {
        spdlog::warn("{}: line {} is empty, and counts as the key \"\"",
                     Quote(options.path), lines.number());
      }
    }
    RETURN_IF_ERROR(keys.Add(line, lines.number()));
    ++added;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Keys> ReadKeyLines(const Tensor& file,
                                  const ReadOptions& options,
                                  std::optional<int64_t> rows) {
  ASSIGN_OR_RETURN(const Tensor text, DecodeText(file));
  const Lines lines(text);
  RETURN_IF_ERROR(CheckRowLengths(lines));
  KeyList keys(options.text.key_type);
  const std::optional<char> delimiter = FindKeyDelimiter(lines, options, rows);
  RETURN_IF_ERROR(delimiter ? AddColumn(lines, *delimiter, options, rows, keys)
                            : AddLines(lines, options, rows, keys));
  if (rows) RETURN_IF_ERROR(keys.CheckNotMangled(options));
  return keys.Finish();
}

}  // namespace rowcall
