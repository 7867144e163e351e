#include "flags/values.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "fmt/ranges.h"
#include "net/transport/address.h"

namespace rowcall::flags {

Value Text(std::string* target) {
  return {[=](std::string_view text) {
            *target = text;
            return absl::OkStatus();
          },
          *target};
}

Value Text(std::optional<std::string>* target) {
  return {[=](std::string_view text) {
    *target = text;
    return absl::OkStatus();
  }};
}

Value Texts(std::vector<std::string>* target) {
  return {.set =
              [=](std::string_view text) {
                target->emplace_back(text);
                return absl::OkStatus();
              },
          .repeatable = true};
}

Value Boolean(bool* target) {
  return {[=](std::string_view text) {
    const std::string word = absl::AsciiStrToLower(std::string(text));
    *target = word == "true" || word == "1" || word == "yes" || word == "on";
    return *target || word == "false" || word == "0" || word == "no" ||
                   word == "off"
               ? absl::OkStatus()
               : InvalidArgument("{} is not true or false", Quote(text));
  }};
}

Value Number(double* target, double min, double max) {
  return {[=](std::string_view text) {
            const std::optional<double> number = ParseAs<double>(text);
            if (!number || !(*number >= min && *number <= max)) {
              return InvalidArgument("{} is not a number from {} to {}",
                                     Quote(text), min, max);
            }
            *target = *number;
            return absl::OkStatus();
          },
          *target == 0 ? "" : fmt::format("{}", *target)};
}

Value Size(int64_t* bytes, int64_t min) {
  std::string shown = *bytes == 0 ? "" : FormatBytes(*bytes);
  std::erase(shown, ' ');
  if (const size_t at = shown.find(".0"); at != std::string::npos) {
    shown.erase(at, 2);
  }
  return {[=](std::string_view text) -> absl::Status {
            ASSIGN_OR_RETURN(*bytes, ParseBytes(text));
            if (*bytes >= min) return absl::OkStatus();
            return InvalidArgument("{} is less than {}", Quote(text),
                                   FormatBytes(min));
          },
          shown};
}

Value Duration(absl::Duration* target) {
  return {[=](std::string_view text) -> absl::Status {
            ASSIGN_OR_RETURN(*target, ParseDuration(text));
            return absl::OkStatus();
          },
          absl::FormatDuration(*target)};
}

Value Address(std::string* target) {
  return {[=](std::string_view text) {
            *target = text;
            return ParseAddress(text).status();
          },
          *target};
}

Value Addresses(std::vector<std::string>* target) {
  return {[target, first = true](std::string_view text) mutable {
            if (std::exchange(first, false)) target->clear();
            for (const std::string_view address : SplitText(text, ",")) {
              RETURN_IF_ERROR(ParseAddress(address).status());
              target->emplace_back(address);
            }
            return target->empty() ? ParseAddress(text).status()
                                   : absl::OkStatus();
          },
          absl::StrJoin(*target, ","), true};
}

namespace internal {

absl::StatusOr<int64_t> ParseInteger(std::string_view text, int64_t min,
                                     uint64_t max) {
  if (const std::optional<int64_t> bits = ParseIntegerKey(text)) {
    const auto magnitude = static_cast<uint64_t>(*bits);
    if (text.starts_with('-')
            ? *bits >= min
            : magnitude <= max && std::cmp_greater_equal(magnitude, min)) {
      return *bits;
    }
  }
  return InvalidArgument("{} is not a whole number from {} to {}", Quote(text),
                         min, max);
}

absl::StatusOr<size_t> ParseChoice(std::string_view text,
                                   const std::vector<std::string_view>& names) {
  const auto found = std::ranges::find(names, text);
  if (found != names.end()) return static_cast<size_t>(found - names.begin());
  return InvalidArgument("{} is not one of {}", Quote(text),
                         fmt::join(names, ", "));
}

}  // namespace internal
}  // namespace rowcall::flags
