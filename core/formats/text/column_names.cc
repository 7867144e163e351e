#include "core/formats/text/column_names.h"

#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/ascii.h"
#include "core/base/text.h"

namespace rowcall {

KeyName ClassifyName(std::string_view name) {
  constexpr std::array<std::string_view, 9> kNouns = {"word", "token",  "term",
                                                      "name", "label",  "item",
                                                      "user", "entity", "node"};
  const std::string lower = absl::AsciiStrToLower(std::string(Trim(name)));
  for (const std::string_view suffix : {"id", "key"}) {
    if (!lower.ends_with(suffix)) continue;
    // The suffix must be a word of its own, which it is not in "acid".
    const size_t at = lower.size() - suffix.size();
    const bool camel_case = absl::ascii_isupper(Trim(name)[at]);
    if (at == 0 || camel_case || !absl::ascii_isalpha(lower[at - 1]) ||
        std::ranges::count(kNouns, lower.substr(0, at)) > 0) {
      return KeyName::kId;
    }
  }
  if (std::ranges::count(kNouns, lower) > 0) return KeyName::kNoun;
  if (lower.empty() || lower == "index" || lower == "unnamed: 0") {
    return KeyName::kIndex;
  }
  return KeyName::kOther;
}

bool NamesRowNumbers(std::string_view name) {
  return HasWord(name, {"index", "idx", "ix", "row", "rownum", "rowid", "remap",
                        "remapped", "mapped", "encoded"}) ||
         (HasWord(name, {"internal", "inner", "new"}) && HasWord(name, {"id"}));
}

bool HasWord(std::string_view name,
             std::initializer_list<std::string_view> words) {
  std::string word;
  for (size_t i = 0; i < name.size(); ++i) {
    if (!absl::ascii_isalpha(name[i])) continue;
    word += absl::ascii_tolower(name[i]);
    const char next = i + 1 < name.size() ? name[i + 1] : ' ';
    if (absl::ascii_isalpha(next) &&
        !(absl::ascii_islower(name[i]) && absl::ascii_isupper(next))) {
      continue;
    }
    if (std::ranges::count(words, word) > 0) return true;
    word.clear();
  }
  return false;
}

}  // namespace rowcall
