#include "client/loadtest/id_text.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall::loadtest {

// pandas writes a column of integers that has a gap as "12.0". It has rounded
// the long ones by then.
std::optional<int64_t> ParseId(std::string_view text) {
  if (text.ends_with(".0") && text.size() <= 17) text.remove_suffix(2);
  return ParseIntegerKey(text);
}

std::vector<std::string_view> SplitIds(std::string_view list) {
  std::vector<std::string_view> ids = SplitText(list, " \t,;|[](){}\"'\x02");
  std::erase_if(ids, [](std::string_view word) {
    return word.starts_with("np.int") || word.starts_with("np.uint") ||
           word.starts_with("dtype=") || word == "array" || word == "tensor";
  });
  return ids;
}

bool IsKeyList(std::string_view text) {
  if (text.starts_with("array([")) text.remove_prefix(text.find('['));
  if (!text.starts_with('[') && !text.starts_with('(')) return false;
  text.remove_prefix(1);
  return text.starts_with('\'') || text.starts_with('"') ||
         text.starts_with("np.str_(");
}

absl::StatusOr<std::vector<std::string>> SplitKeys(std::string_view list) {
  const auto broken = [list] {
    return InvalidArgument("{} is not a whole, flat list of strings",
                           Quote(list));
  };
  const size_t open = list.starts_with('(') ? 0 : list.find('[');
  const size_t close = list.rfind(list[open] == '(' ? ')' : ']');
  if (close == std::string_view::npos || close < open) return broken();
  std::vector<std::string> keys;
  for (std::string_view rest = list.substr(open + 1, close - open - 1);;) {
    rest.remove_prefix(
        std::min(rest.find_first_not_of(", )\r\n"), rest.size()));
    if (rest.empty()) return keys;
    if (rest.starts_with("np.str_(")) rest.remove_prefix(rest.find('(') + 1);
    if (!rest.starts_with('\'') && !rest.starts_with('"')) return broken();
    size_t end = 1;
    while (end < rest.size() && rest[end] != rest[0])
      end += rest[end] == '\\' ? 2 : 1;
    if (end >= rest.size()) return broken();
    // Python's "\xa0" is a character, where C's is a byte.
    const std::string escaped =
        absl::StrReplaceAll(std::string(rest.substr(1, end - 1)),
                            {{"\\\\", "\\\\"}, {"\\x", "\\u00"}});
    if (!absl::CUnescape(escaped, &keys.emplace_back())) return broken();
    rest.remove_prefix(end + 1);
  }
}

bool LooksGrouped(std::string_view cell) {
  const std::vector<std::string_view> groups = SplitText(cell, ", '");
  return groups.size() > 1 && groups[0].size() <= 3 &&
         cell.size() == groups[0].size() + 4 * (groups.size() - 1) &&
         std::all_of(groups.begin() + 1, groups.end(),
                     [](std::string_view group) { return group.size() == 3; });
}

absl::Status Ambiguous(std::string_view grouped) {
  return InvalidArgument(
      "{} may be one id or several; write ids without thousands separators, "
      "and lists in brackets",
      Quote(grouped));
}

// A spreadsheet quotes a number that has commas in it.
absl::Status CheckQuotedCells(std::string_view line) {
  for (size_t open = line.find('"'); open != std::string_view::npos;) {
    const size_t close = line.find('"', open + 1);
    if (close == std::string_view::npos) break;
    const std::string_view cell = line.substr(open + 1, close - open - 1);
    if (LooksGrouped(cell) && Trim(line).size() > cell.size() + 2) {
      return Ambiguous(cell);
    }
    open = line.find('"', close + 1);
  }
  return absl::OkStatus();
}

}  // namespace rowcall::loadtest
