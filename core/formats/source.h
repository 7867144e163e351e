// Reads tables and keys from files of any supported format. A front end turns
// what its user typed into a TableSource, and calls ReadTables().

#ifndef ROWCALL_CORE_FORMATS_SOURCE_H_
#define ROWCALL_CORE_FORMATS_SOURCE_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "core/table/table_data.h"
#include "rowcall/description.h"

namespace rowcall {

struct Location {
  std::string path;
  std::string tensor;  // Or the columns of a text file. Empty if not chosen.
};

// Where one table is, and what its files do not say about themselves.
struct TableSource {
  std::vector<Location> parts;             // At least one.
  std::optional<Strategy> parts_strategy;  // Needed if there are several.
  std::optional<Location> keys;
  std::optional<Quantization> packed;
  TextOptions text;

  // Log the progress through large files, and then where the values and the
  // keys came from. Warnings are logged in any case.
  bool verbose = false;
};

using TableSources = std::map<std::string, TableSource>;

// The tables by name. Each has passed Inspect().
absl::StatusOr<std::map<std::string, TableData>> ReadTables(
    const TableSources& sources);

// Fails if a file that the tables are views of has been written to since
// ReadTables(). Call it once their rows have been copied.
absl::Status CheckUnchanged(const std::map<std::string, TableData>& tables);

// Keys from an array of integers or strings, from JSON or from lines of text,
// where no number of rows is known to check them against.
absl::StatusOr<Keys> ReadKeys(const Location& location,
                              ReadOptions options = {});

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_SOURCE_H_
