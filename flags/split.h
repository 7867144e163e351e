#ifndef ROWCALL_FLAGS_SPLIT_H_
#define ROWCALL_FLAGS_SPLIT_H_

#include <algorithm>
#include <string_view>
#include <vector>

#include "core/base/text.h"

namespace rowcall::flags {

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

#endif  // ROWCALL_FLAGS_SPLIT_H_
