#include "core/formats/text/numbers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#include "absl/strings/ascii.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/text/lines.h"
#include "fast_float/fast_float.h"

namespace rowcall {
namespace {

// Returns the end of the number that starts at `at`, or null.
inline const char* ScanNumber(const char* at, const char* end, char point,
                              float& value) {
  constexpr std::string_view kMinusSign = "\xe2\x88\x92";  // U+2212.
  const std::string_view text(at, end);
  const bool minus = text.starts_with(kMinusSign);
  if (minus || text.starts_with('+')) [[unlikely]] {
    at += minus ? kMinusSign.size() : 1;
    if (at == end || *at == '-') return nullptr;
  }
  double wide = 0;
  const auto [after, error] = fast_float::from_chars_advanced(
      at, end, wide,
      fast_float::parse_options(fast_float::chars_format::general, point));
  if (error == std::errc::invalid_argument) return nullptr;
  value = static_cast<float>(minus ? -wide : wide);
  const bool overflow = std::isinf(value) && !absl::ascii_isalpha(after[-1]);
  return overflow ? nullptr : after;
}

// The last is between the items of Hive's arrays.
constexpr std::string_view kSeparators = " ,;|\t\r\n[](){}\x02";

constexpr bool IsSeparator(char c) {
  // The first test settles most characters of most numbers.
  return (c < '-' || c > '9') &&
         std::ranges::find(kSeparators, c) != kSeparators.end();
}

// The bracket that opens a vector, or std::string_view::npos.
size_t FindBracket(std::string_view cell) {
  // As NumPy, PyTorch, TensorFlow, JAX, PySpark and Scala print one.
  constexpr auto kCalls = std::to_array<std::string_view>(
      {"array(", "tensor(", "tf.Tensor(", "<tf.Tensor:", "Array(",
       "DenseVector(", "WrappedArray(", "ArraySeq(", "List(", "Vector("});
  for (const std::string_view call : kCalls) {
    if (!cell.starts_with(call)) continue;
    const size_t list = cell.find('[');
    const bool scala =
        list == std::string_view::npos && absl::ascii_isupper(call[0]);
    return scala ? call.size() - 1 : list;
  }
  return cell.substr(0, 1).find_first_of("[({");
}

// Appends values up to the first token that is none, and returns that token.
std::string_view AppendTokens(std::string_view text, std::vector<float>& out) {
  const char* end = text.data() + text.size();
  for (const char* at = text.data();;) {
    at = std::find_if_not(at, end, IsSeparator);
    if (at == end) return {};
    float value = 0;
    const char* after = ScanNumber(at, end, '.', value);
    if (after != nullptr && (after == end || IsSeparator(*after))) {
      out.push_back(value);
    } else {
      after = std::find_if(at, end, IsSeparator);
      // NumPy 2 prints a list's items as np.float32(0.5).
      const std::string_view token(at, after);
      if (!token.starts_with("np.float")) return token;
    }
    at = after;
  }
}

}  // namespace

std::optional<float> ParseNumber(std::string_view text, char point) {
  text = Trim(text);
  const char* end = text.data() + text.size();
  float value = 0;
  if (text.empty() || ScanNumber(text.data(), end, point, value) != end) {
    return std::nullopt;
  }
  return value;
}

std::optional<int64_t> ParseWholeNumber(std::string_view text) {
  constexpr int64_t kMostExact = int64_t{1} << 53;
  text = Trim(text);
  if (const auto integer = ParseIntegerKey(text)) return integer;
  const size_t point = text.find_first_of(".,");
  if (point == std::string_view::npos) return std::nullopt;
  const std::string_view front = text.substr(0, point);
  std::string_view back = text.substr(point + 1);
  size_t shift = 0;
  if (const size_t e = back.find_first_of("eE"); e != std::string_view::npos) {
    std::string_view exponent = back.substr(e + 1);
    if (exponent.starts_with('+')) exponent.remove_prefix(1);
    shift = ParseAs<size_t>(exponent).value_or(SIZE_MAX);
    back = back.substr(0, e);
  } else if (text[point] == ',' && back.size() == 3) {
    return std::nullopt;  // "12,000".
  }
  if (!IsInteger(front) || shift > back.size() ||
      back.find_first_not_of('0', shift) != std::string_view::npos) {
    return std::nullopt;
  }
  const auto whole =
      ParseAs<int64_t>(std::string(front).append(back, 0, shift));
  return whole > -kMostExact && whole < kMostExact ? whole : std::nullopt;
}

bool AppendNumbers(std::string_view text, char point, std::vector<float>& out) {
  const auto blank = [](char c) { return c == ' ' || c == '\t'; };
  const char* end = text.data() + text.size();
  for (const char* at = text.data();;) {
    while (at != end && blank(*at)) ++at;
    if (at == end) return true;
    float value = 0;
    at = ScanNumber(at, end, point, value);
    if (at == nullptr || (at != end && !blank(*at))) return false;
    out.push_back(value);
  }
}

absl::Status AppendVector(std::string_view cell, std::vector<float>& out) {
  cell = Trim(cell);
  if (const size_t open = FindBracket(cell); open != std::string_view::npos) {
    const size_t close =
        cell.rfind("])}"[std::string_view("[({").find(cell[open])]);
    if (close == std::string_view::npos || close < open ||
        (open == 0 && close + 1 != cell.size())) {
      return InvalidArgument(
          "the vector {} does not end in its closing bracket", Quote(cell));
    }
    cell = cell.substr(open + 1, close - open - 1);
  }
  if (const size_t list = cell.find('[');
      list != std::string_view::npos &&
      std::ranges::any_of(cell.substr(0, list), absl::ascii_isdigit)) {
    return InvalidArgument(
        "{} has numbers beside lists, as a sparse vector does; export the "
        "vectors dense, as with Spark's vector_to_array()",
        Quote(cell));
  }
  const int64_t before = std::ssize(out);
  if (const auto token = AppendTokens(cell, out); !token.empty()) {
    return NotANumber(token, '.');
  }
  // Otherwise "0,5 1,5" would pass as four values.
  const int64_t commas = std::ranges::count(cell, ',');
  if (commas > 0 && commas != std::ssize(out) - before - 1) {
    return InvalidArgument(
        "the vector {} has commas, but not one between every two values",
        Quote(cell));
  }
  return absl::OkStatus();
}

absl::Status NotANumber(std::string_view text, char point) {
  text = Trim(text);
  if (text.empty()) return InvalidArgument("a value is missing");
  if (text == "...") {
    return InvalidArgument(
        "\"...\" stands for values that were left out when the vector was "
        "printed; export it again with .tolist()");
  }
  if (ParseNumber(text, point == '.' ? ',' : '.')) {
    return InvalidArgument(
        "{} does not use '{}' as its decimal mark, as the first rows do",
        Quote(text), point);
  }
  return InvalidArgument("{} is not a number that float32 can hold",
                         Quote(text));
}

void CellCounts::Add(std::string_view cell) {
  cell = Trim(cell);
  if (cell.empty()) return;
  // Only binary data, which is not cut into lines, can be so long.
  if (cell.size() > kLongestLine) {
    ++texts;
  } else if (IsInteger(cell)) {
    ++integers;
  } else if (ParseNumber(cell, '.')) {
    ++with_point;
  } else if (ParseNumber(cell, ',')) {
    ++with_comma;
  } else {
    const size_t open = FindBracket(cell);
    std::vector<float> values;
    if (open != std::string_view::npos) {
      AppendTokens(cell.substr(open), values);
      // "(0.5)" is how accountants write -0.5.
      const size_t fewest = cell[open] == '(' ? 2 : 1;
      ++(values.size() < fewest ? texts : bracketed);
    } else {
      const bool vector = AppendVector(cell, values).ok() && values.size() > 1;
      ++(vector ? bare_vectors : texts);
    }
  }
}

bool IsInteger(std::string_view text) {
  if (text.starts_with('-')) text.remove_prefix(1);
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

}  // namespace rowcall
