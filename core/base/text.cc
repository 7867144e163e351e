#include "core/base/text.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "core/base/status.h"
#include "fmt/ranges.h"

namespace rowcall {
namespace {

struct Character {
  uint32_t point = 0;
  size_t length = 0;  // In bytes. 0 if they are not valid UTF-8.
};

Character FirstCharacter(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t length = 2 + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return {};
  uint32_t point = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return {};
    point = point << 6 | (next & 0x3f);
  }
  constexpr std::array<uint32_t, 3> kLowest = {0x80, 0x800, 0x10000};
  const bool surrogate = point >= 0xd800 && point <= 0xdfff;
  if (point < kLowest[length - 2] || point > 0x10ffff || surrogate) return {};
  return {point, length};
}

// Whether it could move a terminal's cursor, or change the direction of text.
bool IsControl(uint32_t point) {
  const auto within = [point](uint32_t first, uint32_t last) {
    return point >= first && point <= last;
  };
  return point < 0x20 || within(0x7f, 0x9f) || point == 0x61c ||
         within(0x200e, 0x200f) || within(0x2028, 0x202e) ||
         within(0x2066, 0x206f);
}

}  // namespace

std::string Quote(std::string_view text) {
  constexpr size_t kLongest = 200;
  std::string quoted = "\"";
  while (!text.empty() && quoted.size() < kLongest) {
    const auto [point, length] = FirstCharacter(text);
    if (length == 0 || IsControl(point)) {
      quoted += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
      text.remove_prefix(1);
      continue;
    }
    if (text[0] == '"' || text[0] == '\\') quoted += '\\';
    quoted += text.substr(0, length);
    text.remove_prefix(length);
  }
  return quoted + (text.empty() ? "\"" : "\"...");
}

std::string ShowId(const std::variant<int64_t, std::string>& id) {
  const auto* key = std::get_if<std::string>(&id);
  return key != nullptr ? Quote(*key) : std::to_string(std::get<int64_t>(id));
}

bool IsPrintable(std::string_view text) {
  while (!text.empty()) {
    const auto [point, length] = FirstCharacter(text);
    if (length == 0 || IsControl(point)) return false;
    text.remove_prefix(length);
  }
  return true;
}

bool IsUtf8(std::string_view text) {
  for (size_t length = 0; !text.empty(); text.remove_prefix(length)) {
    length = FirstCharacter(text).length;
    if (length == 0) return false;
  }
  return true;
}

bool IsName(std::string_view name, size_t longest) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.';
  };
  return !name.empty() && name.size() <= longest && name[0] != '.' &&
         name[0] != '-' && std::ranges::all_of(name, allowed);
}

std::string_view Trim(std::string_view text) {
  const auto trimmed = absl::StripAsciiWhitespace({text.data(), text.size()});
  return {trimmed.data(), trimmed.size()};
}

std::vector<std::string_view> SplitText(std::string_view text,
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

std::string FormatShape(std::span<const int64_t> shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double size = static_cast<double>(bytes) / 1024;
  std::string_view units = "KMGTPE";
  for (; size >= 1024; size /= 1024) units.remove_prefix(1);
  return fmt::format("{:.1f} {}iB", size, units[0]);
}

absl::StatusOr<int64_t> ParseBytes(std::string_view text) {
  double number = 0;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, number);
  std::string unit(end, last);
  absl::StripAsciiWhitespace(&unit);
  absl::AsciiStrToLower(&unit);

  const size_t power =
      unit.empty() ? std::string::npos : std::string_view("kmgt").find(unit[0]);
  if (power != std::string::npos) {
    unit.erase(0, 1);
    number *= std::pow(unit == "b" ? 1000 : 1024, power + 1);
    if (unit.starts_with('i')) unit.erase(0, 1);
  }
  const bool in_range = number >= 0 && number < 0x1p63;
  if (error != std::errc() || !in_range || (!unit.empty() && unit != "b")) {
    return InvalidArgument("{} is not a size such as 4096, 64MiB or 2GB",
                           Quote(text));
  }
  return static_cast<int64_t>(number);
}

absl::StatusOr<absl::Duration> ParseDuration(std::string_view text) {
  const bool bare = !text.empty() && absl::ascii_isdigit(text.back());
  absl::Duration duration;
  if (absl::ParseDuration(std::string(text) + (bare ? "s" : ""), &duration) &&
      duration >= absl::ZeroDuration() &&
      duration != absl::InfiniteDuration()) {
    return duration;
  }
  return InvalidArgument("{} is not a duration such as 250ms, 10s or 5m",
                         Quote(text));
}

std::optional<int64_t> ParseIntegerKey(std::string_view text) {
  if (text.starts_with('-')) return ParseAs<int64_t>(text);
  return ParseAs<uint64_t>(text);
}

}  // namespace rowcall
