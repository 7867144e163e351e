// The kinds of value that a flag can have. Each writes to a variable of the
// caller's, whose value beforehand is the default that --help shows.

#ifndef ROWCALL_FLAGS_VALUES_H_
#define ROWCALL_FLAGS_VALUES_H_

#include <concepts>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace rowcall::flags {

// How CommandLine stores a flag, whatever its type. The functions below make
// one, to be passed to CommandLine::Add().
struct Value {
  // Checks and stores one value. Its error need not name the flag.
  std::function<absl::Status(std::string_view text)> set;
  std::string default_text;
  bool repeatable = false;
};

Value Text(std::string* target);
Value Text(std::optional<std::string>* target);
Value Texts(std::vector<std::string>* target);  // Repeatable.
Value Boolean(bool* target);

// Not NaN, and within the bounds.
Value Number(double* target,
             double min = -std::numeric_limits<double>::infinity(),
             double max = std::numeric_limits<double>::infinity());

Value Size(int64_t* bytes, int64_t min = 0);  // "64MiB".
Value Duration(absl::Duration* target);       // "250ms", "10s"; "10" too.

Value Address(std::string* target);  // HOST:PORT.
// Repeatable, and separated by commas. The first given replaces the default.
Value Addresses(std::vector<std::string>* target);

// The parts of Integer() and Choice() that need not be templates.
namespace internal {
absl::StatusOr<int64_t> ParseInteger(std::string_view text, int64_t min,
                                     uint64_t max);
absl::StatusOr<size_t> ParseChoice(std::string_view text,
                                   const std::vector<std::string_view>& names);
template <typename T>
struct Unwrapped : std::type_identity<T> {};
template <typename T>
struct Unwrapped<std::optional<T>> : std::type_identity<T> {};
}  // namespace internal

// A decimal within the bounds. --help does not show a default of 0.
template <std::integral T>
Value Integer(T* target, int64_t min = std::numeric_limits<T>::min(),
              uint64_t max = std::numeric_limits<T>::max()) {
  return {[=](std::string_view text) {
            const auto number = internal::ParseInteger(text, min, max);
            if (number.ok()) *target = static_cast<T>(*number);
            return number.status();
          },
          *target == 0 ? "" : std::to_string(*target)};
}

// One of several names. `target` may be an optional. The names must be static.
template <typename T>
Value Choice(
    T* target,
    const std::vector<
        std::pair<std::string_view, typename internal::Unwrapped<T>::type>>&
        choices) {
  Value value;
  std::vector<std::string_view> names;
  for (const auto& [name, choice] : choices) {
    names.push_back(name);
    if (*target == choice) value.default_text = name;
  }
  value.set = [=](std::string_view text) {
    const auto index = internal::ParseChoice(text, names);
    if (index.ok()) *target = choices[*index].second;
    return index.status();
  };
  return value;
}

}  // namespace rowcall::flags

#endif  // ROWCALL_FLAGS_VALUES_H_
