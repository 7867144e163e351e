// Compares a version that is being published with its parent, to catch a bad
// model before it is served. docs/reference/checks.md has the thresholds and
// their reasons. The Python package makes the same checks.

#ifndef ROWCALL_CORE_REPOSITORY_CHECKS_H_
#define ROWCALL_CORE_REPOSITORY_CHECKS_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "core/repository/manifest.h"
#include "core/repository/model_folder.h"
#include "core/repository/survey.h"
#include "core/table/table_data.h"
#include "rowcall/lookup.h"

namespace rowcall {

struct Finding {
  std::string table;
  std::string check;
  std::string message;    // A whole sentence, with the table, check and row.
  std::optional<Id> row;  // One to look at.
};

struct CheckOptions {
  bool refuse = false;   // Publish nothing if there is a finding.
  bool dry_run = false;  // Write nothing at all.
  // Each is CHECK or TABLE=CHECK.
  std::set<std::string, std::less<>> waived;
};

// Fails, listing the checks, unless the text has one of those two forms.
absl::Status CheckWaiver(std::string_view waiver);

// What one publish gives of a table: all its rows, or a delta's.
struct GivenRows {
  Keys keys;
  Survey survey;
  Keys deleted;
  int64_t rows_deleted = 0;  // Counts only keys that existed.
};

// The findings of one new version. It reads a few keys of the parent and none
// of its rows, whose Scale is in its manifest. Files that cannot be read are
// not compared, so that a damaged table can be published again.
class Checks {
 public:
  // The arguments must outlive it.
  Checks(const ModelFolder& folder, const Manifest& parent,
         const CheckOptions& options)
      : folder_(folder), parent_(parent), options_(options) {}

  // Each checks a table as it will be, and returns the Scale to store with it.
  Scale OfWhole(const TableInfo& table, const GivenRows& given);
  std::optional<Scale> OfDelta(const TableInfo& table, const GivenRows& given);

  // For a table that is published beside one that carries over.
  void OfName(const std::string& table, const std::string& carried_over);

  const std::vector<Finding>& findings() const { return findings_; }

 private:
  void Report(const TableInfo& table, std::string_view check,
              std::string_view cause, std::optional<Id> row);
  void CheckFinite(const TableInfo& table, const GivenRows& given);
  // `share` is that of the table's rows which are given.
  void CheckZeros(const TableInfo& table, const GivenRows& given,
                  const std::optional<Scale>& old, double share);
  void CheckNorms(const TableInfo& table, const GivenRows& given,
                  const Scale& old, double share);
  void CheckShape(const TableInfo& table, const Keys& keys,
                  const StoredTable& old);
  void CheckOverlap(const TableInfo& table, const Keys& keys,
                    const StoredTable& old);

  const ModelFolder& folder_;
  const Manifest& parent_;
  const CheckOptions& options_;
  std::vector<Finding> findings_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_CHECKS_H_
