#include "core/formats/text/csv.h"

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "core/base/advice.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/read_progress.h"
#include "core/formats/text/lines.h"
#include "core/formats/text/numbers.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

using Cells = std::span<const std::string_view>;

bool AreEmpty(Cells cells) {
  return std::ranges::all_of(
      cells, [](std::string_view cell) { return Trim(cell).empty(); });
}

// Whether the file has a space after every delimiter, which is then no part of
// a key.
bool IsPadded(const CsvSample& sample) {
  return std::all_of(
      sample.columns.begin() + 1, sample.columns.end(), [](const auto& column) {
        return std::ranges::all_of(column.cells, [](const std::string& cell) {
          return cell.starts_with(' ') || cell.find(',') != std::string::npos;
        });
      });
}

absl::Status ParseRow(Cells cells, const CsvSample& sample,
                      const CsvColumns& columns, std::vector<float>& row) {
  const size_t expected = sample.columns.size();
  if (cells.size() < expected || !AreEmpty(cells.subspan(expected))) {
    return InvalidArgument(
        "it has {} cells, but {} {}", cells.size(),
        sample.has_header ? "the header has" : "other rows have", expected);
  }
  row.clear();
  for (const size_t column : columns.values) {
    absl::Status status;
    if (columns.vector_in_cell) {
      status = AppendVector(cells[column], row);
    } else if (const auto value = ParseNumber(cells[column], columns.point)) {
      row.push_back(*value);
    } else {
      status = NotANumber(cells[column], columns.point);
    }
    if (!status.ok()) return Annotate(status, DescribeColumn(sample, column));
  }
  return absl::OkStatus();
}

absl::Status CheckKey(std::string_view key, const CsvLayout& layout,
                      const ReadOptions& options) {
  const char delimiter = layout.delimiter;
  if (delimiter == kHiveDelimiter && key == "\\N") {
    return InvalidArgument("its key is Hive's NULL; leave such rows out");
  }
  if (layout.columns.point == ',' &&
      options.text.key_type == KeyType::kInteger &&
      key.find('.') != std::string_view::npos) {
    return InvalidArgument(
        "the point in the key {} may set thousands apart, since the values "
        "have decimal commas; write ids as digits alone",
        Quote(key));
  }
  // Two stray quotes in a file that is not quoted would swallow the rows
  // between them.
  const size_t newline = key.find_first_of("\r\n");
  if (newline == std::string_view::npos || key.find(delimiter) > newline) {
    return absl::OkStatus();
  }
  return InvalidArgument(
      "the quoted key {} runs on over other rows; write a quote in a key as "
      "\"\", inside quotes",
      Quote(key));
}

// As pandas, R, spreadsheets and databases write a value that is not there.
bool IsMissing(std::string_view cell) {
  constexpr std::array<std::string_view, 8> kMarks = {
      "", "na", "n/a", "#n/a", "null", "none", "\\n", "[]"};
  const std::string lower = absl::AsciiStrToLower(std::string(Trim(cell)));
  return std::ranges::count(kMarks, lower) > 0;
}

// The rows are taken to start at the first number. Fails if the line above may
// be a row too, whose loss would drop a key or shift every id.
absl::Status CheckLineAbove(const Tensor& text, char delimiter,
                            const CsvSample& sample, const CsvColumns& columns,
                            const ReadOptions& options) {
  if (options.text.header_lines) return absl::OkStatus();
  int64_t suspect = 0;
  for (Records records(Lines(text), delimiter);
       records.Next() && records.line() < sample.first_line;) {
    const Cells cells = records.cells();
    const bool no_values =
        cells.size() == sample.columns.size() &&
        (!columns.key || !Trim(cells[*columns.key]).empty()) &&
        std::ranges::all_of(columns.values,
                            [&](size_t i) { return IsMissing(cells[i]); });
    const bool broken_key = cells.size() == 1 && cells[0].rfind('"') == 0;
    suspect = no_values || broken_key ? records.line() : 0;
  }
  if (suspect == 0) return absl::OkStatus();
  return InvalidArgument(
      "line {} could be a title, or a row whose values are missing; fill it "
      "in{}",
      suspect, Advise(&Wording::skip_line, options.table, suspect));
}

bool RepeatsHeader(Cells cells, const CsvSample& sample) {
  if (!sample.has_header || cells.size() < sample.columns.size()) return false;
  for (size_t i = 0; i < sample.columns.size(); ++i) {
    std::string_view cell = cells[i];
    if (cell.starts_with("\xef\xbb\xbf")) cell.remove_prefix(3);
    if (Trim(cell) != sample.columns[i].name) return false;
  }
  return true;
}

// As "id,1,0" does to "id,0,1". Such a line would pass for a row.
bool ReordersHeader(Cells cells, const CsvLayout& layout) {
  const std::vector<CsvColumn>& columns = layout.sample.columns;
  const std::optional<size_t> key = layout.columns.key;
  return layout.sample.has_header && key && cells.size() == columns.size() &&
         cells[*key] == columns[*key].name &&
         std::ranges::is_permutation(cells, columns, {}, {}, [](const auto& c) {
           return std::string_view(c.name);
         });
}

std::string DescribeValues(const CsvSample& sample, const CsvColumns& columns) {
  const std::vector<size_t>& values = columns.values;
  const std::string first = DescribeColumn(sample, values.front());
  return values.size() == 1
             ? first
             : fmt::format("{} to {}", first,
                           DescribeColumn(sample, values.back()));
}

}  // namespace

absl::StatusOr<Array> ReadCsv(const Tensor& text, char delimiter,
                              const ReadOptions& options) {
  ASSIGN_OR_RETURN(const CsvLayout layout,
                   FindCsvLayout(text, delimiter, options));
  CsvRows rows(layout, options);
  RETURN_IF_ERROR(rows.Add(text, layout.sample.first_line - 1, options));
  return rows.Finish(options);
}

absl::StatusOr<CsvLayout> FindCsvLayout(const Tensor& text, char delimiter,
                                        const ReadOptions& options) {
  CsvLayout layout = {delimiter};
  ASSIGN_OR_RETURN(layout.sample, SampleCsv(text, delimiter, options));
  ASSIGN_OR_RETURN(layout.columns, ChooseColumns(layout.sample, options));
  RETURN_IF_ERROR(
      CheckLineAbove(text, delimiter, layout.sample, layout.columns, options));
  return layout;
}

CsvRows::CsvRows(const CsvLayout& layout, const ReadOptions& options)
    : layout_(layout),
      padded_(layout.columns.key > size_t{0} && IsPadded(layout.sample)),
      keys_(options.text.key_type) {}

absl::StatusOr<bool> CsvRows::IsHeader(Cells cells, int64_t line,
                                       const ReadOptions& options) {
  if (!RepeatsHeader(cells, layout_.sample)) {
    if (!ReordersHeader(cells, layout_)) return false;
    return InvalidArgument(
        "line {} is a header with the columns in another order", line);
  }
  const bool numbers =
      std::ranges::all_of(layout_.sample.columns, [](const CsvColumn& column) {
        return ParseNumber(column.name, '.').has_value();
      });
  if (numbers && !options.text.header_lines) {
    return InvalidArgument(
        "line {} repeats the header, but could be a row; remove it, or write "
        "its values as 0.0 and so on",
        line);
  }
  if (line > layout_.sample.first_line && !std::exchange(warned_, true)) {
    spdlog::warn("{}: line {} repeats the header, and such lines are {}",
                 Quote(options.path), line,
                 numbers ? "read as rows" : "skipped");
  }
  return !numbers;
}

absl::Status CsvRows::Add(const Tensor& text, int64_t lines_above,
                          const ReadOptions& options) {
  const char delimiter = layout_.delimiter;
  const CsvSample& sample = layout_.sample;
  const CsvColumns& columns = layout_.columns;
  Lines lines(text);
  lines.Skip(lines_above);
  ReadProgress progress(options, "reading", text.size());
  std::vector<float> row;
  int64_t empty_line = 0;
  for (Records records(lines, delimiter); records.Next();) {
    progress.Reached(text.size() - std::ssize(records.text()));
    RETURN_IF_ERROR(records.CheckWidth());
    const Cells cells = records.cells();
    const auto fail = [&](const absl::Status& error) {
      const bool fits =
          sample.has_header && cells.size() == sample.columns.size();
      return LineError(records.line(), error, rows_ == 0 && !fits, options);
    };
    if (AreEmpty(cells)) {
      empty_line = records.line();
      continue;
    }
    ASSIGN_OR_RETURN(const bool header,
                     IsHeader(cells, records.line(), options));
    if (header) continue;
    if (empty_line != 0 && !columns.key) {
      return InvalidArgument(
          "line {} has only empty cells, and skipping it would change the ids "
          "of the rows below; fill it in or remove it",
          empty_line);
    }
    if (auto parsed = ParseRow(cells, sample, columns, row); !parsed.ok()) {
      return fail(parsed);
    }
    if (rows_ == 0) width_ = std::ssize(row);
    if (std::ssize(row) != width_) {
      return fail(
          InvalidArgument("its vector has {} values, but the first row has {}",
                          row.size(), width_));
    }
    if (columns.key) {
      std::string_view key = cells[*columns.key];
      if (padded_ && key.starts_with(' ')) key.remove_prefix(1);
      if (auto checked = CheckKey(key, layout_, options); !checked.ok()) {
        return fail(checked);
      }
      RETURN_IF_ERROR(keys_.Add(key, records.line()));
    }
    RETURN_IF_ERROR(values_.AppendValues<float>(row));
    ++rows_;
  }
  return absl::OkStatus();
}

absl::StatusOr<Array> CsvRows::Finish(const ReadOptions& options) {
  Array array = {.values_from =
                     DescribeValues(layout_.sample, layout_.columns)};
  ASSIGN_OR_RETURN(array.values,
                   values_.Finish(DType::kFloat32, {rows_, width_}));
  if (const std::optional<size_t> key = layout_.columns.key) {
    RETURN_IF_ERROR(keys_.CheckNotMangled(options));
    ASSIGN_OR_RETURN(array.keys, keys_.Finish());
    array.keys_from = DescribeColumn(layout_.sample, *key);
  }
  return array;
}

}  // namespace rowcall
