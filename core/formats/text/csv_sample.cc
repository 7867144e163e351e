#include "core/formats/text/csv_sample.h"

#include <algorithm>
#include <optional>
#include <span>

#include "core/base/advice.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/text/lines.h"

namespace rowcall {
namespace {

struct Record {
  int64_t line = 0;
  std::vector<std::string> cells;  // Without the empty ones at the end.
  CellCounts counts;

  bool HasValues() const { return counts.numbers() + counts.vectors() > 0; }
};

// The first hundred records of a kind, or fewer if they are very wide, so that
// the sample of any file takes bounded memory.
struct Kept {
  bool full() const {
    constexpr size_t kFewest = 4;
    constexpr size_t kMost = 100;
    constexpr size_t kMostBytes = size_t{32} << 20;
    return records.size() >= (bytes > kMostBytes ? kFewest : kMost);
  }

  void Add(Record record) {
    bytes += record.cells.capacity() * sizeof(std::string);
    for (const std::string& cell : record.cells) bytes += cell.size();
    records.push_back(std::move(record));
  }

  std::vector<Record> records;
  size_t bytes = 0;
};

Record Keep(const Records& records) {
  Record record = {records.line(),
                   {records.cells().begin(), records.cells().end()}};
  while (!record.cells.empty() && Trim(record.cells.back()).empty()) {
    record.cells.pop_back();
  }
  for (const std::string& cell : record.cells) record.counts.Add(cell);
  return record;
}

// Whether the first of `rows` is instead a header that numbers its columns, as
// pandas' ",0,1,2" does.
absl::StatusOr<bool> IsCountingHeader(std::span<const Record> rows,
                                      const ReadOptions& options) {
  const Record& first = rows.front();
  std::optional<int64_t> start;
  int64_t count = 0;
  bool named = false;
  bool unknown_name = false;
  bool fractions_below = true;
  for (size_t i = 0; i < first.cells.size(); ++i) {
    const std::string_view cell = Trim(first.cells[i]);
    if (!start && (cell == "0" || cell == "1")) start = cell[0] - '0';
    if (!start || cell != std::to_string(*start + count)) {
      (ClassifyName(cell) == KeyName::kOther ? unknown_name : named) = true;
      continue;
    }
    ++count;
    CellCounts below;
    for (const Record& row : rows.subspan(1)) {
      if (i < row.cells.size() && row.cells != first.cells) {
        below.Add(row.cells[i]);
      }
    }
    fractions_below &= below.fractions() > below.integers;
  }
  if (count == 0 || count != first.counts.numbers() + first.counts.vectors()) {
    return false;
  }
  if (named && !unknown_name) return true;
  if (count < 2 || !fractions_below) return false;
  if (!unknown_name && start == 0) return true;
  return InvalidArgument(
      "line {} could be a row, or a header that numbers the columns{}",
      first.line, Advise(&Wording::row_or_header, options.table, first.line));
}

// Of the lines above the rows, the one that names the most columns. Titles,
// group names and units leave more cells empty.
std::vector<std::string> FindNames(std::span<const Record> above,
                                   std::span<const Record> rows, char delimiter,
                                   const ReadOptions& options) {
  size_t width = 0;
  for (const Record& row : rows) width = std::max(width, row.cells.size());
  std::vector<std::string> best;
  int64_t most = 0;
  for (const Record& record : above) {
    std::vector<std::string> names;
    names.reserve(record.cells.size());
    for (const std::string& cell : record.cells) names.emplace_back(Trim(cell));
    // np.savetxt writes its header as a comment.
    const bool comment = names[0].starts_with('#');
    if (comment) names[0] = Trim(names[0].substr(1));
    if (comment && delimiter == ' ' && names[0].empty()) {
      names.erase(names.begin());
    }
    // Where a line can be told from prose, a header that does not fit the rows
    // is kept, so that they are refused.
    const bool prose = comment || delimiter == ' ' || names.size() < 2 ||
                       options.text.header_lines;
    if (prose && names.size() != width) continue;
    // R leaves out the cell above its row names.
    if (names.size() + 1 == width && rows.front().cells.size() == width) {
      names.insert(names.begin(), "");
    }
    const int64_t named = std::ssize(names) - std::ranges::count(names, "");
    if (named >= most) {
      most = named;
      best = std::move(names);
    }
  }
  return best;
}

}  // namespace

absl::StatusOr<CsvSample> SampleCsv(const Tensor& text, char delimiter,
                                    const ReadOptions& options) {
  Kept kept_above;
  Kept kept_rows;
  std::vector<Record>& above = kept_above.records;
  std::vector<Record>& rows = kept_rows.records;
  for (Records records(Lines(text), delimiter);
       !kept_rows.full() && records.Next();) {
    if (const absl::Status status = records.CheckWidth(); !status.ok()) {
      return InvalidArgument(
          "{}; give each row a line of its own, or save the table as .npy",
          Message(status));
    }
    Record record = Keep(records);
    if (record.cells.empty()) continue;
    const bool is_row = options.text.header_lines
                            ? record.line > *options.text.header_lines
                            : !rows.empty() || record.HasValues();
    if (is_row || !kept_above.full()) {
      (is_row ? kept_rows : kept_above).Add(std::move(record));
    } else if (!options.text.header_lines) {
      break;
    }
  }
  if (!rows.empty() && !options.text.header_lines &&
      FindNames(above, rows, delimiter, options).empty()) {
    ASSIGN_OR_RETURN(const bool counting, IsCountingHeader(rows, options));
    if (counting) {
      above = {rows.front()};
      rows.erase(rows.begin());
    }
  }
  if (rows.empty()) {
    return InvalidArgument("it has no rows of numbers{}",
                           kept_above.full() ? " near its start" : "");
  }

  std::vector<std::string> names = FindNames(above, rows, delimiter, options);
  CsvSample sample = {!names.empty(), rows.front().line};
  // Files that were joined end to end each bring their header.
  rows.erase(
      std::remove_if(rows.begin() + 1, rows.end(),
                     [&](const Record& row) { return row.cells == names; }),
      rows.end());
  // Without a header, a row of the middle width stands for all, so that it is
  // the odd row that gets refused.
  std::vector<size_t> widths;
  widths.reserve(rows.size());
  for (const Record& row : rows) widths.push_back(row.cells.size());
  std::ranges::sort(widths);
  if (names.empty()) names.resize(widths[widths.size() / 2]);
  for (size_t i = 0; i < names.size(); ++i) {
    CsvColumn& column = sample.columns.emplace_back();
    column.name = std::move(names[i]);
    if (sample.has_header) column.role = ClassifyName(column.name);
    for (Record& row : rows) {
      if (i >= row.cells.size()) continue;
      column.counts.Add(row.cells[i]);
      column.cells.push_back(std::move(row.cells[i]));
    }
  }
  return sample;
}

}  // namespace rowcall
