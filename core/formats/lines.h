// Cuts text into lines, and lines into cells.

#ifndef ROWCALL_CORE_FORMATS_LINES_H_
#define ROWCALL_CORE_FORMATS_LINES_H_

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

// Without the ASCII white space at either end.
std::string_view Trim(std::string_view text);

// `error`, as found in a line. One in the first row may instead mean that the
// line is a title, so it also names the flag that skips it.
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

  // Of the line that was read last, from 1.
  int64_t number() const { return number_; }
  std::string_view rest() const { return rest_; }

 private:
  Evictor evictor_;
  std::string_view rest_;
  char newline_ = '\n';
  int64_t number_ = 0;
};

// Splits lines at a delimiter, skipping blank ones. A run of spaces is one
// delimiter. Otherwise cells may be quoted as in RFC 4180; since vocabularies
// are often written without quoting, a quote that does not enclose a whole cell
// is an ordinary character.
class Records {
 public:
  Records(Lines lines, char delimiter);

  bool Next();

  // The views last until the next call of Next().
  const std::vector<std::string_view>& cells() const { return cells_; }
  int64_t line() const { return line_; }  // Where the record starts.

 private:
  // If a quoted cell starts `rest`, adds it and moves `rest` past it.
  bool TakeQuoted(std::string_view& rest);

  Lines lines_;
  char delimiter_;
  int64_t line_ = 0;
  std::vector<std::string_view> cells_;
  std::deque<std::string> unescaped_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_LINES_H_
