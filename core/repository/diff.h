// What changed between two versions of a model.

#ifndef ROWCALL_CORE_REPOSITORY_DIFF_H_
#define ROWCALL_CORE_REPOSITORY_DIFF_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/repository/stored_version.h"
#include "rowcall/lookup.h"

namespace rowcall {

// How far the changed rows of a table moved, as Euclidean distances.
struct Movement {
  struct Row {
    Id id;
    double distance;  // Infinite if either row has a value that is not finite.
  };
  std::vector<Row> farthest;  // A few, with the farthest first.
  int64_t not_finite = 0;

  // Of the other changed rows.
  int64_t rows = 0;
  double total = 0;
  double largest = 0;
  double total_old_norm = 0;
  // How many moved at least 2^key, and less than twice that.
  std::map<int, int64_t> by_exponent;
};

struct TableDiff {
  std::string name;
  std::optional<TableInfo> old_table;  // Empty if that version lacks it.
  std::optional<TableInfo> new_table;

  int64_t added = 0;
  int64_t removed = 0;
  int64_t changed = 0;
  int64_t unchanged = 0;
  std::optional<Id> lowest_added;  // If both versions have the table.
  std::optional<Id> lowest_removed;
  Movement movement;  // Empty if the rows' shapes differ.
};

// Every table of either version, by name. A row has changed if its stored bits
// have or, between tables of different types, its values. It streams both
// tables, and may need temporary files for the rows of a keyed one.
absl::StatusOr<std::vector<TableDiff>> Diff(const StoredVersion& old_version,
                                            const StoredVersion& new_version);

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_DIFF_H_
