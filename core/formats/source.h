// Turns the table flags that every program shares into tables.

#ifndef ROWCALL_CORE_FORMATS_SOURCE_H_
#define ROWCALL_CORE_FORMATS_SOURCE_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/table/table_data.h"
#include "rowcall/description.h"

namespace rowcall {

// The flags' values, as typed.
struct TableFlags {
  std::vector<std::string> tables;  // NAME=FILE[:TENSOR][,FILE[:TENSOR]...]
  std::vector<std::string> keys;    // NAME=FILE[:TENSOR]
  std::vector<std::string> packed;  // NAME=q8 or NAME=q4
  std::optional<Strategy> parts_strategy;

  // For text files whose content leaves a doubt.
  std::vector<std::string> header_lines;  // NAME=COUNT
  std::vector<std::string> delimiters;    // NAME=comma|semicolon|tab|pipe|space
  std::vector<std::string> key_columns;   // NAME=COLUMN or NAME=none
  std::vector<std::string> key_types;     // NAME=integer or NAME=string
};

// Every table that the flags name, by name. Each has passed Inspect().
absl::StatusOr<std::map<std::string, TableData>> ReadTables(
    const TableFlags& flags);

// Fails if a file that the tables are views of has been written to since
// ReadTables(). Call it once their rows have been copied.
absl::Status CheckUnchanged(const std::map<std::string, TableData>& tables);

// Keys from `FILE[:TENSOR]`: an array of integers or strings, or lines of text.
absl::StatusOr<Keys> ReadKeys(const std::string& location);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_SOURCE_H_
