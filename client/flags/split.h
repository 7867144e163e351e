#ifndef ROWCALL_CLIENT_FLAGS_SPLIT_H_
#define ROWCALL_CLIENT_FLAGS_SPLIT_H_

#include <algorithm>
#include <string_view>
#include <vector>

namespace rowcall::flags {

// `text` without the white space around it.
inline std::string_view Trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// The trimmed pieces between any of `separators`, but for empty ones.
inline std::vector<std::string_view> Split(std::string_view text,
                                           std::string_view separators) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    const std::string_view piece =
        text.substr(0, text.find_first_of(separators));
    if (!Trim(piece).empty()) pieces.push_back(Trim(piece));
    text.remove_prefix(std::min(piece.size() + 1, text.size()));
  }
  return pieces;
}

}  // namespace rowcall::flags

#endif  // ROWCALL_CLIENT_FLAGS_SPLIT_H_
