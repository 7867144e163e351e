#include "core/formats/text/delimiter.h"

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/text.h"
#include "core/formats/text/lines.h"
#include "core/formats/text/numbers.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

constexpr int kSampleRecords = 32;

bool IsEnclosed(std::string_view vector) {
  return vector.ends_with(']') || vector.ends_with('}') ||
         vector.ends_with(")>") ||
         (vector.ends_with(')') && !vector.starts_with('('));
}

// How many values the first records hold. For ties, minus how many of those
// records have both a vector and loose fractions, as "7,0.5;1.5" has when it is
// cut at the semicolon.
std::pair<int64_t, int> Score(Lines lines, char delimiter) {
  Records records(std::move(lines), delimiter);
  int64_t total = 0;
  int mixed = 0;
  std::vector<float> values;
  for (int i = 0; i < kSampleRecords && records.Next(); ++i) {
    bool vectors = false;
    bool fractions = false;
    for (const std::string_view cell : records.cells()) {
      CellCounts counts;
      counts.Add(cell);
      const bool enclosed = counts.bracketed > 0 && IsEnclosed(Trim(cell));
      // A line that was not split at all says nothing for this delimiter.
      if (records.cells().size() == 1 && !enclosed) break;
      // Cutting "a 0,5 1,5" at its commas also gives a list of whole numbers.
      const bool last = cell.data() == records.cells().back().data();
      if (counts.bare_vectors > 0 && !last &&
          cell.find('.') == std::string_view::npos) {
        continue;
      }
      values.clear();
      if (counts.vectors() > 0) AppendVector(cell, values).IgnoreError();
      // Brackets are never there by chance, even around a broken vector.
      total += counts.numbers() + std::ssize(values) +
               (enclosed ? std::ssize(cell) : 0);
      vectors |= counts.bare_vectors > 0;
      fractions |= counts.fractions() > 0;
    }
    mixed += vectors && fractions ? 1 : 0;
  }
  return {total, -mixed};
}

// Whether each line is "(key, vector)", and not a vector in brackets.
bool HasPairs(const Lines& lines, const ReadOptions& options) {
  if (options.text.key_column == "none") return false;
  Records records(lines, kPairs);
  CellCounts keys;
  bool evident = false;
  for (int i = 0; i < kSampleRecords && records.Next(); ++i) {
    if (records.cells().size() != 2) return false;
    const std::string_view key = records.cells()[0];
    const std::string_view vector = records.cells()[1];
    keys.Add(key);
    CellCounts values;
    values.Add(vector);
    // A program that prints a float in a tuple always gives it a point.
    evident |=
        values.bracketed > 0 || (records.text().starts_with('(') &&
                                 vector.find('.') != std::string_view::npos);
  }
  if (options.text.key_column) return keys.filled() > 0;
  return evident && keys.fractions() + keys.vectors() == 0;
}

// Whether each line is "key:vector". A colon is no delimiter otherwise, since
// "user:17" is a common kind of key.
bool HasColons(const Lines& lines, const ReadOptions& options) {
  constexpr std::string_view kBetweenValues = " ,;|";
  Records records(lines, ':');
  CellCounts firsts;
  std::set<std::string, std::less<>> keys;
  bool evident = false;  // That "3.9" in "python:3.9 0.5" is no part of a key.
  for (int i = 0; i < kSampleRecords && records.Next(); ++i) {
    const std::string_view key = records.cells()[0];
    const std::string_view vector = Trim(records.cells().back());
    CellCounts values;
    values.Add(vector);
    if (i == 0 && values.texts > 0) continue;  // A header.
    // In "python:3.9<tab>0.5", the tab ends the key.
    if (records.cells().size() != 2 || values.vectors() == 0 || key.empty() ||
        key.find_first_of(" \t,;|\x01") != std::string_view::npos ||
        records.cells().back().find('\t') != std::string_view::npos) {
      return false;
    }
    keys.emplace(key);
    evident |= IsInteger(key) || values.bracketed > 0 ||
               records.cells().back().find_first_of("- ") == 0;
    firsts.Add(values.bracketed > 0
                   ? vector
                   : vector.substr(0, vector.find_first_of(kBetweenValues)));
  }
  if (firsts.with_point + firsts.bracketed <= firsts.integers) return false;
  if (!evident && std::ssize(keys) == firsts.filled()) {
    spdlog::warn(
        "{}: the number after each colon is read as a part of the key; if it "
        "is the first value, put a space after the colon",
        Quote(options.path));
  }
  return evident;
}

}  // namespace

char FindDelimiter(const Tensor& text, const ReadOptions& options) {
  if (options.text.delimiter) return *options.text.delimiter;
  Lines lines(text);
  lines.Skip(options.text.header_lines.value_or(0));
  if (HasPairs(lines, options)) return kPairs;
  if (HasColons(lines, options)) return ':';
  char best = '\t';
  std::pair<int64_t, int> most;
  // Ties go to the earlier one: "a;1,5" is a key and 1.5.
  for (const char delimiter : {'\t', kHiveDelimiter, ';', ',', '|', ' '}) {
    if (const auto score = Score(lines, delimiter); score > most) {
      most = score;
      best = delimiter;
    }
  }
  return best;
}

}  // namespace rowcall
