// Numbers and vectors as text files spell them.

#ifndef ROWCALL_CORE_FORMATS_TEXT_NUMBERS_H_
#define ROWCALL_CORE_FORMATS_TEXT_NUMBERS_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace rowcall {

// A number with `point` as its decimal mark, and perhaps white space around it.
// It is rounded as NumPy rounds it: to float64 first. "nan" and "inf" are
// numbers; one that is too large for float32 is not.
std::optional<float> ParseNumber(std::string_view text, char point);

// An integer key, or a whole number that went through a float on its way:
// "12.0" or "1.20e+01". One that may have been rounded, as "1.2e+17", is
// neither.
std::optional<int64_t> ParseWholeNumber(std::string_view text);

// Appends the numbers that blanks separate. False if anything else is there.
bool AppendNumbers(std::string_view text, char point, std::vector<float>& out);

// Appends a vector that is written in one cell: "[1, 2]", "[1 2]", "{1,2}",
// "1 2", "1|2", "tensor([1., 2.])" and the like. Refuses a sparse one.
absl::Status AppendVector(std::string_view cell, std::vector<float>& out);

// Says why ParseNumber() refuses `text`.
absl::Status NotANumber(std::string_view text, char point);

// What some cells look like. Add() the cells of a row or a column; the guesses
// about headers, keys and decimal marks compare the counts.
struct CellCounts {
  void Add(std::string_view cell);

  int64_t fractions() const { return with_point + with_comma; }
  int64_t numbers() const { return integers + fractions(); }
  int64_t vectors() const { return bracketed + bare_vectors; }
  int64_t filled() const { return texts + numbers() + vectors(); }
  char point() const { return with_comma > with_point ? ',' : '.'; }

  int64_t texts = 0;
  int64_t integers = 0;
  int64_t with_point = 0;  // And other numbers that are not just digits.
  int64_t with_comma = 0;
  int64_t bracketed = 0;  // Vectors, even if broken after their first value.
  int64_t bare_vectors = 0;
};

// Whether `text` is digits, perhaps after a minus sign.
bool IsInteger(std::string_view text);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_TEXT_NUMBERS_H_
