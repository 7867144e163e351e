// The rows that a cluster should hold, which CheckReply() compares replies
// with.

#ifndef ROWCALL_CLIENT_LOADTEST_EXPECTED_ROWS_H_
#define ROWCALL_CLIENT_LOADTEST_EXPECTED_ROWS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/base/mutex.h"
#include "core/formats/synthetic.h"
#include "core/repository/repository.h"
#include "core/table/table_data.h"
#include "rowcall/description.h"
#include "rowcall/lookup.h"

namespace rowcall::loadtest {

// Holds a string for a table of string keys, and for no other.
using Key = std::variant<int64_t, std::string_view>;

// One table's rows, read without asking the cluster: from its files, from a
// repository or from the seed that generated it. Thread-safe.
class ExpectedTable {
 public:
  explicit ExpectedTable(TableInfo info) : info_(std::move(info)) {}
  virtual ~ExpectedTable() = default;

  const TableInfo& info() const { return info_; }

  // Writes the row's stored bytes, or returns false if the table lacks it.
  virtual bool Read(const Key& key, std::byte* out) const = 0;
  // String keys last as long as this object.
  virtual void ForEachKey(absl::FunctionRef<void(const Key&)> visit) const = 0;

  // Remembers the best rows for a vector, a metric and a k, by their scores,
  // since to `find` them reads the whole table.
  using Leaders = std::multimap<double, Key>;
  using Contest = std::tuple<std::vector<float>, Metric, int64_t>;
  const Leaders& LeadersOf(Contest contest,
                           absl::FunctionRef<Leaders()> find) const {
    const MutexLock lock(mutex_);
    const auto [entry, added] = leaders_.try_emplace(std::move(contest));
    if (added) entry->second = find();
    return entry->second;
  }

 private:
  TableInfo info_;
  mutable Mutex mutex_;
  mutable std::map<Contest, Leaders> leaders_ ABSL_GUARDED_BY(mutex_);
};

using ExpectedTables =
    std::map<std::string, std::shared_ptr<const ExpectedTable>>;

// Reads rows where they lie in the table's files.
absl::StatusOr<std::shared_ptr<const ExpectedTable>> TableFromFiles(
    const std::string& name, TableData data);

// Works rows out as `rowcall create` does. For a keyed table, `keys` has the
// key of each row.
std::shared_ptr<const ExpectedTable> TableFromSeed(const TableInfo& info,
                                                   const Keys& keys, Init init,
                                                   uint64_t seed);

// The expected tables of each version of a model. A reply names its version,
// and is checked against At() that version, so a load test can verify replies
// while new versions are published. Thread-safe.
class ExpectedRows {
 public:
  // The same tables for every version.
  static std::unique_ptr<ExpectedRows> Fixed(ExpectedTables tables);

  // Loads each version when it is first asked for, and keeps the last few.
  static std::unique_ptr<ExpectedRows> Published(ModelPath path);

  virtual ~ExpectedRows() = default;

  virtual absl::StatusOr<std::shared_ptr<const ExpectedTables>> At(
      uint64_t version) = 0;
};

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_EXPECTED_ROWS_H_
