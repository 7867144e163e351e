// Ids and lists of ids, as programs and spreadsheets print them.

#ifndef ROWCALL_CLIENT_LOADTEST_ID_TEXT_H_
#define ROWCALL_CLIENT_LOADTEST_ID_TEXT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace rowcall::loadtest {

// "12" or "12.0".
std::optional<int64_t> ParseId(std::string_view text);

// The ids in "1 2", "[1, 2]", "[np.int64(1)]", "tensor([1, 2])" and the like.
std::vector<std::string_view> SplitIds(std::string_view list);

// Whether `text` starts as Python's or NumPy's list of strings: "['a', 'b']".
bool IsKeyList(std::string_view text);

// The strings in such a list.
absl::StatusOr<std::vector<std::string>> SplitKeys(std::string_view list);

// "1,234" or "12 345 678": one number to a spreadsheet, and a list to others.
bool LooksGrouped(std::string_view cell);

// The error for such a cell.
absl::Status Ambiguous(std::string_view grouped);

// Fails if one of the line's quoted cells looks grouped.
absl::Status CheckQuotedCells(std::string_view line);

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_ID_TEXT_H_
