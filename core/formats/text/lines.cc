#include "core/formats/text/lines.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "core/base/advice.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall {
namespace {

std::string_view SkipSpaces(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(' '), text.size()));
}

// The first quote after the opening one that is not doubled.
size_t FindClosingQuote(std::string_view text) {
  size_t at = text.find('"', 1);
  while (at != std::string_view::npos && text.substr(at + 1).starts_with('"')) {
    at = text.find('"', at + 2);
  }
  return at;
}

// If `text` starts with a list such as "[1, 2]", whose writer forgot that its
// commas need quotes, the place of its closing bracket. Otherwise 0.
size_t ListEnd(std::string_view text) {
  const size_t open = text.size() - SkipSpaces(text).size();
  if (!text.substr(open).starts_with('[')) return 0;
  const size_t close = text.find_first_not_of("0123456789+-.eE, ", open + 1);
  return close != std::string_view::npos && text[close] == ']' ? close : 0;
}

}  // namespace

absl::Status CheckRowLengths(const Lines& lines) {
  absl::Status status = lines.CheckLengths(kLongestLine);
  if (status.ok()) return status;
  return InvalidArgument(
      "{}; give each row or key a line of its own, or save them as .npy",
      Message(status));
}

absl::Status LineError(int64_t line, const absl::Status& error, bool first_row,
                       const ReadOptions& options) {
  if (!first_row) return Annotate(error, fmt::format("line {}", line));
  return InvalidArgument("line {}: {}{}", line, Message(error),
                         Advise(&Wording::skip_titles, options.table));
}

Lines::Lines(const Tensor& text) : evictor_(text), rest_(AsText(text)) {
  // A lone CR ends lines only where LF does not; elsewhere it may be in a key.
  const std::string_view start = rest_.substr(0, size_t{1} << 20);
  if (start.find('\n') == std::string_view::npos &&
      start.find('\r') != std::string_view::npos)
    newline_ = '\r';
}

std::optional<std::string_view> Lines::Next() {
  if (rest_.empty()) return std::nullopt;
  evictor_.Passed(rest_.data());
  std::string_view line = rest_.substr(0, rest_.find(newline_));
  rest_.remove_prefix(std::min(line.size() + 1, rest_.size()));
  while (line.ends_with('\r')) line.remove_suffix(1);
  ++number_;
  return line;
}

std::optional<std::string_view> Lines::NextFilled() {
  std::optional<std::string_view> line = Next();
  while (line && Trim(*line).empty()) line = Next();
  return line;
}

void Lines::Skip(int64_t count) {
  while (count > 0 && Next()) --count;
}

absl::Status Lines::CheckLengths(size_t longest) const {
  for (std::string_view rest = rest_; rest.size() > longest;) {
    const size_t last = rest.rfind(newline_, longest);
    if (last == std::string_view::npos) {
      const auto above = std::count(rest_.data(), rest.data(), newline_);
      return InvalidArgument("line {} is longer than {}", number_ + above + 1,
                             FormatBytes(static_cast<int64_t>(longest)));
    }
    rest.remove_prefix(last + 1);
  }
  return absl::OkStatus();
}

Records::Records(Lines lines, char delimiter, size_t most_cells)
    : lines_(std::move(lines)),
      delimiter_(delimiter),
      most_cells_(most_cells) {}

bool Records::Next() {
  // Tabs alone are a record of empty cells, as commas alone are.
  const auto is_blank = [this](std::string_view text) {
    return Trim(text).empty() &&
           (delimiter_ != '\t' || text.empty() ||
            text.find_first_not_of('\t') != std::string_view::npos);
  };
  std::optional<std::string_view> line = lines_.Next();
  while (line && is_blank(*line)) line = lines_.Next();
  if (!line) return false;
  line_ = lines_.number();
  start_ = line->data();
  cells_.clear();
  unescaped_.clear();
  if (delimiter_ == kPairs) {
    SplitPair(Trim(*line));
    return true;
  }
  const bool spaces = delimiter_ == ' ';
  for (std::string_view rest = spaces ? Trim(*line) : *line;;) {
    if (spaces) rest = SkipSpaces(rest);
    if (cells_.size() == most_cells_) {
      cells_.push_back(rest);
      return true;
    }
    if (!SkipSpaces(rest).starts_with('"') || !TakeQuoted(rest)) {
      cells_.push_back(rest.substr(
          0, rest.find(delimiter_, delimiter_ == ',' ? ListEnd(rest) : 0)));
      rest.remove_prefix(cells_.back().size());
    }
    if (rest.empty()) return true;
    rest.remove_prefix(1);
  }
}

absl::Status Records::CheckWidth() const {
  if (cells_.size() <= most_cells_) return absl::OkStatus();
  return InvalidArgument("line {} has more than {} cells", line_, most_cells_);
}

void Records::SplitPair(std::string_view line) {
  cells_ = {line};
  if (!(line.starts_with('(') && line.ends_with(')')) &&
      !(line.starts_with('[') && line.ends_with(']'))) {
    return;
  }
  std::string_view rest = Trim(line.substr(1, line.size() - 2));
  if (rest.starts_with("u'")) rest.remove_prefix(1);  // From Python 2.
  const bool quoted = rest.starts_with('\'') || rest.starts_with('"');
  const size_t comma = rest.find(',', quoted ? rest.find(rest[0], 1) : 0);
  if (comma == std::string_view::npos) return;
  std::string_view key = rest.substr(0, comma);
  if (quoted) {
    // Escapes are not undone, so such a line is left whole, to be refused.
    if (key.back() != key[0] || key.find('\\') != std::string_view::npos)
      return;
    key = key.substr(1, key.size() - 2);
  } else if (key.find_first_of("[]()") != std::string_view::npos) {
    return;  // As in "[CLS],[1, 2]".
  }
  cells_ = {key, rest.substr(comma + 1)};
}

bool Records::TakeQuoted(std::string_view& rest) {
  const char* open = SkipSpaces(rest).data();
  const char* line_end = rest.data() + rest.size();
  // NumPy breaks a long vector into lines. A key in a TSV file has no breaks.
  const bool spaces = delimiter_ == ' ';
  const bool one_line = spaces || (delimiter_ == '\t' && cells_.empty());
  const std::string_view ahead(
      open, one_line ? line_end : lines_.rest().data() + lines_.rest().size());
  // Quoted line breaks must not make a record longer than a line may be.
  const size_t reach =
      std::max<size_t>(kLongestLine, line_end - start_) - (open - start_);
  const size_t close = FindClosingQuote(ahead.substr(0, reach));
  if (close == std::string_view::npos) return false;
  const std::string_view after =
      spaces ? ahead.substr(close + 1) : SkipSpaces(ahead.substr(close + 1));
  if (!after.empty() && after[0] != delimiter_ && after[0] != '\r' &&
      after[0] != '\n') {
    return false;
  }
  while (line_end < after.data()) {
    const std::string_view line = lines_.Next().value();
    line_end = line.data() + line.size();
  }
  rest = {after.data(), line_end};

  std::string_view cell = ahead.substr(1, close - 1);
  if (cell.find('"') != std::string_view::npos) {
    cell = unescaped_.emplace_back(
        absl::StrReplaceAll(std::string(cell), {{"\"\"", "\""}}));
  }
  cells_.push_back(cell);
  return true;
}

}  // namespace rowcall
