#include "client/loadtest/log_column.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/match.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/text/column_names.h"

namespace rowcall::loadtest {
namespace {

constexpr std::string_view kDelimiters = "\t\x01,;| ";

// pandas heads columns that have no names "0,1,2" or ",0,1,2". No row starts
// as ",1,2" does either.
bool CountsColumns(const std::vector<std::string_view>& cells) {
  const size_t first = cells[0].empty() ? 1 : 0;
  for (size_t i = first; i < cells.size(); ++i) {
    if (cells[i] != std::to_string(cells[first] == "0" ? i - first : i)) {
      return false;
    }
  }
  return true;
}

absl::StatusOr<std::optional<LogColumn>> FindByNumber(Lines lines,
                                                      size_t number) {
  while (Lines(lines).NextFilled().value_or("").starts_with('#')) {
    lines.NextFilled();
  }
  const std::string_view line = Lines(lines).NextFilled().value_or("");
  // MovieLens has "::", so every other cell is empty.
  const size_t colons = line.find("::");
  const bool doubled = colons != std::string_view::npos &&
                       colons < line.find_first_of(kDelimiters);
  for (const char delimiter : doubled ? ":" : kDelimiters) {
    const Records records(lines, delimiter);
    Records first = records;
    if (!first.Next() || first.cells().size() == 1) continue;
    const size_t width = first.cells().size();
    if (Records other(lines, ';');
        delimiter == ',' && other.Next() && other.cells().size() > 1) {
      return InvalidArgument(
          "its columns could end at commas or at semicolons; add a header, "
          "and give the column's name");
    }
    if (number > width || CountsColumns(first.cells())) return std::nullopt;
    const size_t index = (number - 1) * (doubled ? 2 : 1);
    if (index >= width) return std::nullopt;
    const bool header = NamesKeys(first.cells()[index]);
    return LogColumn{header ? first : records, index, width, header};
  }
  if (number > 1) return std::nullopt;
  return LogColumn{Records(lines, '\t'), 0, 1};
}

}  // namespace

absl::StatusOr<LogColumn> FindLogColumn(const Lines& lines,
                                        const std::string& choice) {
  const std::optional<size_t> number = ParseAs<size_t>(choice);
  if (number > 0U) {
    ASSIGN_OR_RETURN(std::optional<LogColumn> column,
                     FindByNumber(lines, *number));
    if (column) return *std::move(column);
  }
  // The header is the first line to name the column. Below the first, a number
  // would be found among the ids.
  const auto is_choice = [&](std::string_view cell) {
    return SameName(cell, choice);
  };
  Lines rest = lines;
  for (int tries = number ? 1 : 20; tries > 0; --tries, rest.NextFilled()) {
    for (const char delimiter : kDelimiters) {
      Records records(rest, delimiter);
      if (!records.Next()) break;
      const std::vector<std::string_view>& cells = records.cells();
      const auto found = std::ranges::find_if(cells, is_choice);
      if (found == cells.end()) continue;
      RETURN_IF_ERROR(records.CheckWidth());
      if (std::ranges::count_if(cells, is_choice) > 1) {
        return InvalidArgument("it has two columns {}", Quote(choice));
      }
      return LogColumn{records, static_cast<size_t>(found - cells.begin()),
                       cells.size(), true};
    }
  }
  return InvalidArgument("it has no column {}; its first line is {}",
                         Quote(choice),
                         Quote(Lines(lines).NextFilled().value_or("")));
}

bool SameName(std::string_view cell, const std::string& name) {
  return absl::EqualsIgnoreCase(std::string(Trim(cell)), name);
}

}  // namespace rowcall::loadtest
