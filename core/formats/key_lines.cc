#include "core/formats/key_lines.h"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/csv_columns.h"
#include "core/formats/csv_sample.h"
#include "core/formats/keys.h"
#include "core/formats/lines.h"
#include "core/formats/numbers.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

constexpr size_t kNone = std::string_view::npos;

// The delimiter, if the lines have columns.
std::optional<char> FindKeyDelimiter(Lines lines, const ReadOptions& options) {
  constexpr int kSampleLines = 16;
  int sampled = 0;
  std::map<char, int> lines_with;
  for (; sampled < kSampleLines; ++sampled) {
    const std::optional<std::string_view> line = lines.NextFilled();
    if (!line) break;
    for (const char c : {'\t', ';', ','}) {
      lines_with[c] += line->find(c) != kNone ? 1 : 0;
    }
  }
  // One key may hold a tab; a table has them on most lines.
  if (2 * lines_with['\t'] > sampled) return '\t';
  const std::string path = absl::AsciiStrToLower(options.path);
  if (!path.ends_with(".csv") && !path.ends_with(".csv.gz"))
    return std::nullopt;
  return 2 * lines_with[';'] > sampled ? ';' : ',';
}

bool IsEmpty(std::string_view cell) { return cell.empty(); }

// Moves to the next record that has anything in it.
bool NextFilled(Records& records) {
  while (records.Next()) {
    if (!std::ranges::all_of(records.cells(), IsEmpty)) return true;
  }
  return false;
}

// Moves from the first record past any titles. A title fills fewer cells than
// the rows do, and is skipped only while there are too many lines for a header
// and `rows` keys.
void SkipTitles(Records& records, int64_t rows) {
  const auto filled = [](const Records& record) {
    return std::ssize(record.cells()) -
           std::ranges::count_if(record.cells(), IsEmpty);
  };
  int64_t below = 0;
  int64_t widest = 0;
  for (Records ahead = records; NextFilled(ahead); ++below) {
    widest = std::max(widest, filled(ahead));
  }
  for (; below > rows && filled(records) < widest; --below) NextFilled(records);
}

absl::Status CountError(int64_t keys, int64_t rows, std::string_view first) {
  return InvalidArgument(
      "it has {} keys for {} rows{}", keys, rows,
      keys == rows + 1 && !first.empty()
          ? fmt::format("; if line 1 is a header, name its column as FILE:{}",
                        Quote(first))
          : "");
}

absl::Status AddColumn(const Lines& lines, char delimiter,
                       const ReadOptions& options, std::optional<int64_t> rows,
                       KeyList& keys) {
  Records records(lines, delimiter);
  if (!NextFilled(records)) {
    return rows > 0 ? CountError(0, *rows, "") : absl::OkStatus();
  }
  if (rows) SkipTitles(records, *rows);
  CsvSample sample;
  CellCounts counts;
  size_t column = 0;
  for (const std::string_view cell : records.cells()) {
    counts.Add(cell);
    sample.columns.push_back({.name = std::string(Trim(cell))});
  }
  while (sample.columns.size() > 1 && sample.columns.back().name.empty()) {
    sample.columns.pop_back();
  }
  // The projector's rule is that several columns have a header and one has
  // none. A vocabulary with counts or scores has none either.
  bool header = sample.columns.size() > 1 && counts.numbers() == 0;
  if (!options.tensor.empty()) {
    ASSIGN_OR_RETURN(column, FindColumn(sample, options.tensor));
    header = sample.columns[column].name == options.tensor ||
             (header && !IsInteger(options.tensor));
  } else if (header) {
    const auto rank = [](const CsvColumn& candidate) {
      const KeyName name = ClassifyName(candidate.name);
      return name == KeyName::kIndex ? -1 : static_cast<int>(name);
    };
    column = std::ranges::max_element(sample.columns, {}, rank) -
             sample.columns.begin();
  }

  int64_t count = 0;
  for (bool more = !header || NextFilled(records); more;
       more = NextFilled(records)) {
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
  const std::string_view first = Trim(Lines(lines).Next().value_or(""));
  if (!options.tensor.empty()) {
    if (first != options.tensor) {
      return NotFound("it has one column, and line 1 is {}, not the header {}",
                      Quote(first), Quote(options.tensor));
    }
    lines.Next();
  }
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
  const int64_t count = rows.value_or(not_empty);
  if (count != filled && count != not_empty && count != up_to_last) {
    return CountError(filled, count, options.tensor.empty() ? first : "");
  }
  for (int64_t added = 0; added < count;) {
    const std::string_view line = lines.Next().value();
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

absl::StatusOr<Keys> ReadKeyLines(const Tensor& text,
                                  const ReadOptions& options,
                                  std::optional<int64_t> rows) {
  const Lines lines(text);
  KeyList keys(options.key_type);
  const std::optional<char> delimiter = FindKeyDelimiter(lines, options);
  RETURN_IF_ERROR(delimiter ? AddColumn(lines, *delimiter, options, rows, keys)
                            : AddLines(lines, options, rows, keys));
  if (rows) RETURN_IF_ERROR(keys.CheckNotMangled(options));
  return keys.Finish();
}

}  // namespace rowcall
