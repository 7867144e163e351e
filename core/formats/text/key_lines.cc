#include "core/formats/text/key_lines.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/text/column_names.h"
#include "core/formats/text/key_columns.h"
#include "core/formats/text/key_header.h"
#include "core/formats/text/key_list.h"
#include "core/formats/text/lines.h"
#include "core/formats/text/numbers.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

// In place of a column's name.
constexpr std::string_view kWholeLines = "whole-lines";

int64_t CountFilled(Lines lines) {
  int64_t count = 0;
  while (lines.NextFilled()) ++count;
  return count;
}

// Whether the first record with several cells is a header that names keys.
bool HasKeyHeader(const Lines& lines, char delimiter) {
  for (Records records(lines, delimiter); records.Next();) {
    if (records.cells().size() == 1) continue;
    return std::ranges::any_of(records.cells(), NamesKeys);
  }
  return false;
}

struct NumbersBeside {
  bool distinct = true;
  int64_t largest = 0;
};

// Whether each of the first lines has a whole number in cell `place`, or in its
// last cell, beside a key of its own: "cat 0" or "0,cat". In "item 0" and
// "item 1", the number is a part of the key.
std::optional<NumbersBeside> FindNumbersBeside(const Lines& lines,
                                               char delimiter, size_t place) {
  constexpr int kSampleRecords = 100;
  NumbersBeside found;
  std::set<int64_t> numbers;
  std::set<size_t> keys;  // Their hashes.
  Records records(lines, delimiter);
  for (int i = 0; i < kSampleRecords && records.Next(); ++i) {
    const auto& cells = records.cells();
    if (cells.size() < 2) return std::nullopt;
    const size_t at = std::min(place, cells.size() - 1);
    const auto number = ParseWholeNumber(cells[at]);
    if (!number && i == 0) continue;  // A header.
    size_t hash = 0;
    for (size_t j = 0; j < cells.size(); ++j) {
      if (j != at) hash = 31 * hash + std::hash<std::string_view>()(cells[j]);
    }
    if (!number || *number < 0 || !keys.insert(hash).second) {
      return std::nullopt;
    }
    found.distinct &= numbers.insert(*number).second;
    found.largest = std::max(found.largest, *number);
  }
  return keys.size() > 1 ? std::optional(found) : std::nullopt;
}

// The delimiter of an id map, where nothing but its numbers shows that the
// lines have columns.
std::optional<char> FindMapDelimiter(const Lines& lines,
                                     const ReadOptions& options) {
  const std::string_view first = Trim(Lines(lines).NextFilled().value_or(""));
  if (options.deleting || options.tensor == first) return std::nullopt;
  std::optional<char> doubt;
  for (const char delimiter : {',', ';', '|', ':', ' '}) {
    for (const size_t place : {size_t{0}, size_t{1}, SIZE_MAX}) {
      const auto numbers = FindNumbersBeside(lines, delimiter, place);
      // "3:red" and "3:blue" are a field and its values.
      if (!numbers || (!numbers->distinct && delimiter == ':')) continue;
      if (!options.tensor.empty()) return delimiter;
      // The numbers may leave room for rows of padding and of unknown ids.
      if (numbers->distinct && numbers->largest <= CountFilled(lines) + 1) {
        spdlog::warn(
            "{}: the lines are cut at '{}' into keys and row numbers; write "
            "FILE:{} if whole lines are the keys",
            Quote(options.path), delimiter, kWholeLines);
        return delimiter;
      }
      doubt = doubt.value_or(delimiter);
    }
  }
  if (doubt) {
    spdlog::warn(
        "{}: each line has a number that '{}' sets apart, but whole lines are "
        "read as the keys; choose a column as FILE:NUMBER",
        Quote(options.path), *doubt);
  }
  return std::nullopt;
}

// The delimiter, if the lines have columns.
std::optional<char> FindKeyDelimiter(const Lines& lines,
                                     const ReadOptions& options,
                                     std::optional<int64_t> rows) {
  constexpr int kSampleLines = 16;
  int sampled = 0;
  std::map<char, int> lines_with;
  for (Lines ahead = lines; sampled < kSampleLines; ++sampled) {
    const std::optional<std::string_view> line = ahead.NextFilled();
    if (!line) break;
    for (const char c : {'\t', kHiveDelimiter, ';', ','}) {
      lines_with[c] += line->find(c) != std::string_view::npos ? 1 : 0;
    }
  }
  const auto most_have = [&](char c) { return 2 * lines_with[c] > sampled; };
  // One key may hold a tab; a table has them on most lines.
  if (most_have('\t')) return '\t';
  if (most_have(kHiveDelimiter)) return kHiveDelimiter;
  const char delimiter = most_have(';') ? ';' : ',';
  const bool csv = HasExtension(options.path, ".csv");
  if (most_have(delimiter) &&
      (csv || (HasKeyHeader(lines, delimiter) && CountFilled(lines) != rows))) {
    return delimiter;
  }
  if (const auto found = FindMapDelimiter(lines, options)) return found;
  return csv ? std::optional(delimiter) : std::nullopt;
}

// Moves past a first line that says how many keys follow.
void SkipCount(Lines& lines, const ReadOptions& options,
               std::optional<int64_t> rows) {
  Lines below = lines;
  std::string_view first = below.NextFilled().value_or("");
  first = first.substr(0, first.find_last_not_of(" \t,;") + 1);
  const std::optional<int64_t> count = ParseAs<int64_t>(Trim(first));
  if (options.deleting || count <= 0 || count != CountFilled(below)) return;
  const std::string_view second = Trim(*Lines(below).NextFilled());
  if (count == rows || second.find_first_of("\t ,") != std::string_view::npos) {
    lines = below;
  } else if (!IsInteger(second) && options.tensor.empty()) {
    spdlog::warn(
        "{}: line {} could be a count, but is read as a key; write FILE:1 to "
        "confirm that",
        Quote(options.path), below.number());
  }
}

absl::StatusOr<KeyFile> ReadWholeLines(Lines lines, const ReadOptions& options,
                                       std::optional<int64_t> rows) {
  Lines below = lines;
  const std::string_view first = Trim(below.NextFilled().value_or(""));
  const FirstKeys start = {first, Trim(Lines(below).NextFilled().value_or("")),
                           below.number(),
                           NamesKeys(first) ? CountFilled(below) : 0};
  ASSIGN_OR_RETURN(const bool header, IsLoneHeader(start, rows, options));
  if (header) lines = below;

  // Some vocabularies hold " " or "". Such lines are keys if the count needs
  // them, though never empty ones at the end.
  int64_t filled = 0;
  int64_t not_empty = 0;
  int64_t up_to_last = 0;
  for (Lines ahead = lines; const auto line = ahead.Next();) {
    if (line->empty()) continue;
    filled += Trim(*line).empty() ? 0 : 1;
    ++not_empty;
    up_to_last = ahead.number() - lines.number();
  }
  const int64_t count = rows.value_or(filled);
  if (count != filled && count != not_empty && count != up_to_last) {
    return CountError(filled, count, header ? "" : first);
  }
  KeyList keys(options.text.key_type);
  for (int64_t added = 0; added < count;) {
    const std::optional<std::string_view> next = lines.Next();
    if (!next) return DataLoss("it changed while it was being read");
    const std::string_view line = *next;
    if (Trim(line).empty()) {
      if (count == filled || (line.empty() && count == not_empty)) continue;
      if (line.empty()) {
        spdlog::warn("{}: line {} is empty, and counts as the key \"\"",
                     Quote(options.path), lines.number());
      }
    }
    RETURN_IF_ERROR(keys.Add(line, lines.number()));
    ++added;
  }
  if (rows) RETURN_IF_ERROR(keys.CheckNotMangled(options));
  KeyFile file = {.from = "the lines"};
  ASSIGN_OR_RETURN(file.keys, keys.Finish());
  return file;
}

}  // namespace

absl::StatusOr<KeyFile> ReadKeyLines(const Tensor& text,
                                     const ReadOptions& options,
                                     std::optional<int64_t> rows) {
  Lines lines(text);
  RETURN_IF_ERROR(CheckRowLengths(lines));
  if (options.tensor == kWholeLines) {
    ReadOptions no_header = options;
    no_header.tensor = "1";
    return ReadWholeLines(lines, no_header, rows);
  }
  SkipCount(lines, options, rows);
  const std::optional<char> delimiter = FindKeyDelimiter(lines, options, rows);
  return delimiter ? ReadKeyColumns(lines, *delimiter, options, rows)
                   : ReadWholeLines(lines, options, rows);
}

}  // namespace rowcall
