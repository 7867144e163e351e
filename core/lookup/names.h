#ifndef ROWCALL_CORE_LOOKUP_NAMES_H_
#define ROWCALL_CORE_LOOKUP_NAMES_H_

#include <functional>
#include <string>

#include "core/base/text.h"
#include "fmt/core.h"

namespace rowcall {

// The first few names of `items` for a message: `"a", "b" and 3 more`.
template <typename Items, typename Projection>
std::string ListNames(const Items& items, Projection name) {
  constexpr size_t kShown = 8;
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i == kShown)
      return fmt::format("{} and {} more", text, items.size() - i);
    text += (i == 0 ? "" : ", ") + Quote(std::invoke(name, items[i]));
  }
  return text.empty() ? "none" : text;
}

}  // namespace rowcall

#endif  // ROWCALL_CORE_LOOKUP_NAMES_H_
