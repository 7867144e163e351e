#include "core/formats/text/word_vectors.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "core/base/advice.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/read_progress.h"
#include "core/formats/spill.h"
#include "core/formats/text/key_list.h"
#include "core/formats/text/lines.h"
#include "core/formats/text/numbers.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

constexpr int kSampleLines = 100;

struct Header {
  int64_t rows = 0;
  int64_t width = 0;
};

std::optional<Header> TakeHeader(Lines& lines) {
  const std::string_view line = Trim(lines.NextFilled().value_or(""));
  const size_t space = line.find(' ');
  if (space == std::string_view::npos) return std::nullopt;
  const int64_t rows = ParseIntegerKey(line.substr(0, space)).value_or(-1);
  const int64_t width = ParseIntegerKey(Trim(line.substr(space))).value_or(0);
  if (rows < 0 || width <= 0) return std::nullopt;
  return Header{rows, width};
}

// Takes the last word off `text`, and leaves the space before it.
std::string_view TakeLastWord(std::string_view& text) {
  text = text.substr(0, text.find_last_not_of(" \t") + 1);
  const std::string_view word = text.substr(text.find_last_of(" \t") + 1);
  text.remove_suffix(word.size());
  return word;
}

// How the first lines write their values.
struct Style {
  int64_t width = 0;  // The commonest count of numbers after the first word.
  char point = '.';
  bool aligned = false;  // Whether runs of spaces separate values.
  bool counted =
      false;  // Whether the first of `width` is a count, not a value.
};

Style FindStyle(Lines lines) {
  Style style;
  CellCounts words;
  std::map<int64_t, int> lines_by_width;
  int most = 0;
  for (int i = 0; i < kSampleLines; ++i) {
    std::string_view rest = lines.NextFilled().value_or("");
    const int64_t before = words.numbers();
    for (int64_t count = before; count == words.numbers(); ++count) {
      const std::string_view word = TakeLastWord(rest);
      if (rest.empty()) break;
      words.Add(word);
      style.aligned |= count > before && word.data()[word.size() + 1] == ' ' &&
                       count < words.numbers();
    }
    const int64_t width = words.numbers() - before;
    if (width > 0 && ++lines_by_width[width] > most) {
      most = lines_by_width[width];
      style.width = width;
    }
  }
  style.point = words.point();
  return style;
}

// Whether each key is followed by a count and then by fractions, as from
// Cleora.
bool HasCounts(Lines lines) {
  CellCounts values;
  for (int i = 0; i < kSampleLines; ++i) {
    const std::optional<std::string_view> line = lines.NextFilled();
    if (!line) break;
    std::string_view rest = *line;
    values.Add(TakeLastWord(rest));
    rest.remove_prefix(std::min(rest.find(' '), rest.size()));
    rest = Trim(rest);
    if (ParseAs<int64_t>(rest.substr(0, rest.find(' '))) <= 0) return false;
  }
  return values.fractions() > values.integers;
}

// Splits a line whose key may hold spaces, by counting values from its end.
absl::StatusOr<std::string_view> SplitFromEnd(std::string_view line,
                                              const Style& style,
                                              std::vector<float>& values) {
  values.clear();
  while (std::ssize(values) < style.width) {
    const std::string_view word = TakeLastWord(line);
    if (line.empty()) {
      return InvalidArgument("a row needs a key and {} values, but this has {}",
                             style.width, values.size());
    }
    const std::optional<float> value = ParseNumber(word, style.point);
    if (!value) {
      return Annotate(NotANumber(word, style.point),
                      fmt::format("a row ends in {} values", style.width));
    }
    values.push_back(*value);
  }
  std::ranges::reverse(values);
  std::string_view key = line.substr(0, line.size() - 1);
  if (const size_t end = key.find_last_not_of(' ');
      style.aligned && end != std::string_view::npos) {
    key = key.substr(0, end + 1);
  }
  // "route 66" is a key, but "the 0.25" is a row that is too long.
  std::string_view front = key;
  const std::string_view last = TakeLastWord(front);
  if (!front.empty() && !IsInteger(last) && ParseNumber(last, style.point) &&
      !absl::ascii_isalpha(last.back())) {
    return InvalidArgument(
        "it has more than {} values; if {} is its key, write a tab after every "
        "key instead of a space",
        style.width, Quote(key));
  }
  return key;
}

absl::StatusOr<Array> Assemble(KeyList& keys, Spill& values, int64_t width) {
  Array array = {.first_key_wins = true,
                 .values_from = "the word vectors",
                 .keys_from = "the words"};
  ASSIGN_OR_RETURN(array.keys, keys.Finish());
  ASSIGN_OR_RETURN(array.values,
                   values.Finish(DType::kFloat32, {array.keys.size(), width}));
  return array;
}

absl::StatusOr<Array> ReadLines(Lines lines, const Style& style,
                                const ReadOptions& options) {
  KeyList keys(options.text.key_type);
  Spill values;
  std::vector<float> row;
  const int64_t skipped = style.counted ? 1 : 0;
  const int64_t bytes = std::ssize(lines.rest());
  ReadProgress progress(options, "reading", bytes);
  while (const std::optional<std::string_view> line = lines.NextFilled()) {
    // Nearly every key is one word, and then one pass reads the line.
    std::string_view key = line->substr(0, line->find(' '));
    const std::string_view rest = line->substr(key.size());
    row.clear();
    if (rest.starts_with("  ") || !AppendNumbers(rest, style.point, row) ||
        std::ssize(row) != style.width) {
      const auto split = SplitFromEnd(*line, style, row);
      if (!split.ok()) {
        return LineError(lines.number(), split.status(), values.size() == 0,
                         options);
      }
      key = *split;
    }
    RETURN_IF_ERROR(keys.Add(key, lines.number()));
    RETURN_IF_ERROR(
        values.AppendValues<float>(std::span(row).subspan(skipped)));
    progress.Reached(bytes - std::ssize(lines.rest()));
  }
  return Assemble(keys, values, style.width - skipped);
}

// Each row is a key, a space, float32 values, and from some writers a newline.
absl::StatusOr<Array> ReadBinary(const Tensor& file, std::string_view rest,
                                 const Header& header,
                                 const ReadOptions& options) {
  KeyList keys(options.text.key_type);
  Spill values;
  Evictor evictor(file);
  ReadProgress progress(options, "reading", file.size());
  for (int64_t row = 0; row < header.rows; ++row) {
    if (rest.starts_with('\n')) rest.remove_prefix(1);
    const size_t space = rest.find(' ');
    if (space == std::string_view::npos ||
        std::cmp_less((rest.size() - space - 1) / sizeof(float),
                      header.width)) {
      return DataLoss(
          "the file is truncated: its header promises {} rows of {} values, "
          "but it has {}",
          header.rows, header.width, row);
    }
    const auto vector = rest.substr(space + 1, header.width * sizeof(float));
    RETURN_IF_ERROR(keys.Add(rest.substr(0, space), row + 2));
    RETURN_IF_ERROR(values.Append(vector));
    rest.remove_prefix(space + 1 + vector.size());
    evictor.Passed(rest.data());
    progress.Reached(file.size() - std::ssize(rest));
  }
  if (!Trim(rest).empty()) {
    return InvalidArgument(
        "{} bytes follow the {} rows of {} float32 values that its header "
        "promises",
        rest.size(), header.rows, header.width);
  }
  return Assemble(keys, values, header.width);
}

// Whether the bytes after the first key could not be numbers in text.
bool LooksBinary(std::string_view rows, int64_t width) {
  constexpr int64_t kEnough = 256;
  rows.remove_prefix(std::min(rows.find(' '), rows.size()));
  return std::ranges::any_of(
      rows.substr(0, std::min(width, kEnough) * sizeof(float) + 1), [](char c) {
        return !absl::ascii_isgraph(c) && !absl::ascii_isspace(c);
      });
}

// The lines after those that `options` skips or, failing that, after titles and
// comments.
Lines FindRows(const Tensor& text, const ReadOptions& options) {
  Lines lines(text);
  if (options.text.header_lines) {
    lines.Skip(*options.text.header_lines);
    return lines;
  }
  for (Lines ahead = lines; auto line = ahead.NextFilled(); lines = ahead) {
    const bool comment = line->starts_with('#');  // Or else the key "#".
    CellCounts words;
    do {
      words.Add(TakeLastWord(*line));
    } while (!comment && !line->empty());
    if (words.numbers() > 0) break;
  }
  return lines;
}

}  // namespace

bool HasWord2vecHeader(const Tensor& text) {
  Lines lines(text);
  return TakeHeader(lines).has_value();
}

absl::StatusOr<Array> ReadWord2vec(const Tensor& text,
                                   const ReadOptions& options) {
  Lines lines(text);
  const Header header = TakeHeader(lines).value();
  Style style = FindStyle(lines);
  // Binary values can spell a short number by chance, but not many.
  const bool spelled = style.width >= std::min<int64_t>(header.width, 3);
  if (((!spelled || header.width < 3) &&
       LooksBinary(lines.rest(), header.width)) ||
      (style.width == 0 && HasExtension(options.path, ".bin"))) {
    absl::StatusOr<Array> array =
        ReadBinary(text, lines.rest(), header, options);
    if (array.ok() || !spelled) return array;
  }
  RETURN_IF_ERROR(CheckRowLengths(lines));
  const auto contradicted = [&](std::string_view facts) {
    return InvalidArgument(
        "line {} promises {} rows of {} values, but {}{}", lines.number(),
        header.rows, header.width, facts,
        Advise(&Wording::skip_counts, options.table, lines.number()));
  };
  style.counted = style.width - 1 == header.width && HasCounts(lines);
  if (style.counted) {
    spdlog::warn(
        "{}: ignoring the whole number after each key, since line {} says that "
        "a row has {} values",
        Quote(options.path), lines.number(), header.width);
  } else if (style.width != header.width && style.width > 0) {
    return contradicted(fmt::format("most rows have {} values", style.width));
  } else {
    style.width = header.width;
  }
  ASSIGN_OR_RETURN(Array array, ReadLines(lines, style, options));
  if (array.keys.size() != header.rows) {
    return contradicted(fmt::format("the rows number {}", array.keys.size()));
  }
  return array;
}

bool StartsWithWords(const Tensor& text, const ReadOptions& options) {
  Lines lines = FindRows(text, options);
  CellCounts firsts;
  bool all_quoted = true;
  for (int i = 0; i < kSampleLines; ++i) {
    const std::string_view line = Trim(lines.NextFilled().value_or(""));
    if (line.find(' ') == std::string_view::npos) continue;
    firsts.Add(line.substr(0, line.find(' ')));
    const size_t close = line.rfind("\" ");
    all_quoted &=
        line.starts_with('"') && close != std::string_view::npos && close > 0;
  }
  return !all_quoted && firsts.texts > 0 && firsts.texts >= firsts.fractions();
}

absl::StatusOr<Array> ReadGlove(const Tensor& text,
                                const ReadOptions& options) {
  const Lines lines = FindRows(text, options);
  Style style = FindStyle(lines);
  style.width = std::max<int64_t>(style.width, 1);
  return ReadLines(lines, style, options);
}

}  // namespace rowcall
