// --table and the flags that say how to read its files. A program adds them to
// its command line, checks them with CheckSource(), and later calls
// ReadTables().

#ifndef ROWCALL_FLAGS_TABLE_FLAGS_H_
#define ROWCALL_FLAGS_TABLE_FLAGS_H_

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/formats/source.h"
#include "flags/command_line.h"

namespace rowcall::flags {

// The flags' values, as typed. Each string is NAME=VALUE.
struct TableFlags {
  std::vector<std::string> tables;
  std::vector<std::string> keys;
  std::vector<std::string> packed;
  std::optional<Strategy> parts_strategy;
  std::vector<std::string> header_lines;
  std::vector<std::string> delimiters;
  std::vector<std::string> key_columns;
  std::vector<std::string> key_types;
};

void AddTableFlags(CommandLine& line, TableFlags* tables);

// SOURCE: the table flags and --repository.
void AddSourceFlags(CommandLine& line, TableFlags* tables,
                    std::string* repository);

// A usage error for both kinds of SOURCE, or for table flags with no --table.
// No SOURCE at all is OK.
absl::Status CheckSource(const TableFlags& tables,
                         const std::string& repository);

// Parses the flags into TableSources, and reads those. Logs a line for each.
absl::StatusOr<std::map<std::string, TableData>> ReadTables(
    const TableFlags& flags);

// Keys from `FILE[:TENSOR]`.
absl::StatusOr<Keys> ReadKeys(std::string_view location,
                              const ReadOptions& options = {});

}  // namespace rowcall::flags

#endif  // ROWCALL_FLAGS_TABLE_FLAGS_H_
