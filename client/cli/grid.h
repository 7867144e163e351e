// Formats tables of text for the terminal.

#ifndef ROWCALL_CLIENT_CLI_GRID_H_
#define ROWCALL_CLIENT_CLI_GRID_H_

#include <string>
#include <string_view>
#include <vector>

namespace rowcall::cli {

// Rows of cells.
using Grid = std::vector<std::vector<std::string>>;

// A line for each row, with the columns lined up.
std::string FormatGrid(const Grid& grid, std::string_view indent = "");

// `text` as it is if it can all be shown, and otherwise through Quote().
std::string Printable(std::string_view text);

}  // namespace rowcall::cli

#endif  // ROWCALL_CLIENT_CLI_GRID_H_
