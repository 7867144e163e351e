#include "core/formats/text/csv.h"

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "core/base/advice.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/spill.h"
#include "core/formats/text/csv_columns.h"
#include "core/formats/text/csv_sample.h"
#include "core/formats/text/key_list.h"
#include "core/formats/text/lines.h"
#include "core/formats/text/numbers.h"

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

// Two stray quotes in a file that is not quoted would swallow the rows between.
absl::Status CheckKey(std::string_view key, char delimiter) {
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

}  // namespace

absl::StatusOr<Array> ReadCsv(const Tensor& text, char delimiter,
                              const ReadOptions& options) {
  ASSIGN_OR_RETURN(const CsvSample sample, SampleCsv(text, delimiter, options));
  ASSIGN_OR_RETURN(const CsvColumns columns, ChooseColumns(sample, options));
  RETURN_IF_ERROR(CheckLineAbove(text, delimiter, sample, columns, options));
  const bool padded = columns.key > size_t{0} && IsPadded(sample);

  Lines lines(text);
  lines.Skip(sample.first_line - 1);
  KeyList keys(options.text.key_type);
  Spill values;
  std::vector<float> row;
  int64_t rows = 0;
  int64_t width = 0;
  int64_t empty_line = 0;
  for (Records records(lines, delimiter); records.Next();) {
    RETURN_IF_ERROR(records.CheckWidth());
    const Cells cells = records.cells();
    const auto fail = [&](const absl::Status& error) {
      const bool fits =
          sample.has_header && cells.size() == sample.columns.size();
      return LineError(records.line(), error, rows == 0 && !fits, options);
    };
    if (AreEmpty(cells)) {
      empty_line = records.line();
      continue;
    }
    if (empty_line != 0 && !columns.key) {
      return InvalidArgument(
          "line {} has only empty cells, and skipping it would change the ids "
          "of the rows below; fill it in or remove it",
          empty_line);
    }
    if (auto parsed = ParseRow(cells, sample, columns, row); !parsed.ok()) {
      return fail(parsed);
    }
    if (rows == 0) width = std::ssize(row);
    if (std::ssize(row) != width) {
      return fail(
          InvalidArgument("its vector has {} values, but line {} has {}",
                          row.size(), sample.first_line, width));
    }
    if (columns.key) {
      std::string_view key = cells[*columns.key];
      if (padded && key.starts_with(' ')) key.remove_prefix(1);
      if (auto checked = CheckKey(key, delimiter); !checked.ok()) {
        return fail(checked);
      }
      RETURN_IF_ERROR(keys.Add(key, records.line()));
    }
    RETURN_IF_ERROR(values.AppendValues<float>(row));
    ++rows;
  }

  Array array;
  ASSIGN_OR_RETURN(array.values, values.Finish(DType::kFloat32, {rows, width}));
  if (columns.key) {
    RETURN_IF_ERROR(keys.CheckNotMangled(options));
    ASSIGN_OR_RETURN(array.keys, keys.Finish());
  }
  return array;
}

}  // namespace rowcall
