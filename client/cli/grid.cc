#include "client/cli/grid.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "core/base/text.h"

namespace rowcall::cli {

std::string FormatGrid(const Grid& grid, std::string_view indent) {
  std::vector<size_t> widths;
  for (const auto& row : grid) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  std::string text;
  for (const auto& row : grid) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) {
      line.append(row[i]).append(widths[i] - row[i].size() + 2, ' ');
    }
    absl::StripTrailingAsciiWhitespace(&line);
    text += line + "\n";
  }
  return text;
}

std::string Printable(std::string_view text) {
  return IsPrintable(text) ? std::string(text) : Quote(text);
}

}  // namespace rowcall::cli
