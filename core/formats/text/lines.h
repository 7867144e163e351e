// Cuts text into lines, and lines into cells.

#ifndef ROWCALL_CORE_FORMATS_TEXT_LINES_H_
#define ROWCALL_CORE_FORMATS_TEXT_LINES_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "core/formats/array.h"
#include "rowcall/tensor.h"

namespace rowcall {

// Readers take memory in proportion to a line, and a small gzip file can hold a
// line of any length. These are far beyond any real row.
inline constexpr size_t kLongestLine = size_t{16} << 20;
inline constexpr size_t kMostCells = size_t{1} << 18;

// Between the columns of Hive's text files.
inline constexpr char kHiveDelimiter = '\x01';

// In place of a delimiter: each line is "(key, vector)" or "[key, vector]", as
// Spark prints a pair. Those are its two cells.
inline constexpr char kPairs = '(';

// `error`, as found in a line. One in the first row may instead mean that the
// line is a title, so it also says how to skip it.
absl::Status LineError(int64_t line, const absl::Status& error, bool first_row,
                       const ReadOptions& options);

// A place in a text whose lines end in LF, CRLF or CR. A copy reads on by
// itself, which is how readers look ahead. Lines are views of the text.
class Lines {
 public:
  explicit Lines(const Tensor& text);

  std::optional<std::string_view> Next();
  std::optional<std::string_view> NextFilled();  // Skips blank lines.
  void Skip(int64_t count);

  // Fails if a line from here on has more than `longest` bytes. It reads only a
  // little of a text that passes.
  absl::Status CheckLengths(size_t longest) const;

  // Of the line that was read last, from 1.
  int64_t number() const { return number_; }
  std::string_view rest() const { return rest_; }

 private:
  Evictor evictor_;
  std::string_view rest_;
  char newline_ = '\n';
  int64_t number_ = 0;
};

// Every reader of rows or keys in text starts with this.
absl::Status CheckRowLengths(const Lines& lines);

// Splits lines at a delimiter, skipping blank ones. A run of spaces is one
// delimiter. Cells may be quoted as in RFC 4180; since vocabularies
// are often written without quoting, a quote that does not enclose a whole cell
// is an ordinary character. Call Next() before each record. A copy reads on by
// itself.
class Records {
 public:
  Records(Lines lines, char delimiter, size_t most_cells = kMostCells);

  bool Next();

  // Fails if the record has more than `most_cells`. One more cell then holds
  // all the rest, unsplit.
  absl::Status CheckWidth() const;

  // The views last until the next call of Next().
  const std::vector<std::string_view>& cells() const { return cells_; }
  int64_t line() const { return line_; }  // Where the record starts.

  // The text from the start of the record to the end of the file.
  std::string_view text() const {
    return {start_, lines_.rest().data() + lines_.rest().size()};
  }

 private:
  void SplitPair(std::string_view line);

  // If a quoted cell starts `rest`, adds it and moves `rest` past it.
  bool TakeQuoted(std::string_view& rest);

  Lines lines_;
  char delimiter_;
  size_t most_cells_;
  int64_t line_ = 0;
  const char* start_ = nullptr;  // Of the record.
  std::vector<std::string_view> cells_;
  std::deque<std::string> unescaped_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_TEXT_LINES_H_
