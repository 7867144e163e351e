// Parses values that users type, and formats values for messages.

#ifndef ROWCALL_CORE_BASE_TEXT_H_
#define ROWCALL_CORE_BASE_TEXT_H_

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "fmt/core.h"

namespace rowcall {

// `text` in double quotes, cut if long, with control characters, marks of
// direction and invalid UTF-8 escaped. Use it for every name or key that came
// from outside, so that none can forge a log line, disturb a terminal or make a
// message invalid UTF-8.
std::string Quote(std::string_view text);

// An integer id as it is, and a string key through Quote().
std::string ShowId(const std::variant<int64_t, std::string>& id);

// Whether it has none of those characters and bytes.
bool IsPrintable(std::string_view text);

bool IsUtf8(std::string_view text);

inline constexpr size_t kLongestName = 128;

// Whether `name` is safe in file names, flags and metric labels: ASCII letters,
// digits, '_', '-' and '.', not starting with '-' or '.'.
bool IsName(std::string_view name, size_t longest = kLongestName);

// `text` without the ASCII white space around it.
std::string_view Trim(std::string_view text);

// The trimmed pieces between any of `separators`, except for empty ones.
std::vector<std::string_view> SplitText(std::string_view text,
                                        std::string_view separators);

// "[3, 2, 1]".
std::string FormatShape(std::span<const int64_t> shape);

// "512 B", "1.5 MiB".
std::string FormatBytes(int64_t bytes);

// "0", "4096", "64KiB", "1.5GB", "2G". A bare K, M, G or T is binary.
absl::StatusOr<int64_t> ParseBytes(std::string_view text);

// "250ms", "10s", "5m", or a bare number of seconds.
absl::StatusOr<absl::Duration> ParseDuration(std::string_view text);

// The number that all of `text` spells, if it spells one that fits a T.
template <typename T>
std::optional<T> ParseAs(std::string_view text) {
  T value = 0;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value);
  if (error != std::errc() || end != last) return std::nullopt;
  return value;
}

// Parses a decimal in [-2^63, 2^64). Values above the largest int64 wrap round,
// so "-1" and "18446744073709551615" are the same key.
std::optional<int64_t> ParseIntegerKey(std::string_view text);

// The enumerator called `name`. `names` has them all, in the enum's order.
template <typename Enum>
std::optional<Enum> ParseEnum(std::span<const std::string_view> names,
                              std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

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

#endif  // ROWCALL_CORE_BASE_TEXT_H_
