// Adds a version to a model. Any number of threads and processes may do so at
// once: each version builds on the one before it. One that fails, or whose
// process is killed, adds nothing.

#ifndef ROWCALL_CORE_REPOSITORY_PUBLISH_H_
#define ROWCALL_CORE_REPOSITORY_PUBLISH_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/repository/checks.h"
#include "core/repository/repository.h"
#include "core/table/table_data.h"

namespace rowcall {

// The type in which a table's rows are stored.
struct StoredType {
  DType dtype = DType::kFloat32;  // float32 for quantised rows.
  Quantization quantization = Quantization::kNone;

  static StoredType Of(const TableInfo& table) {
    return {table.dtype, table.quantization};
  }
  bool operator==(const StoredType&) const = default;
};

// "float16", "q8" and so on.
std::string_view Name(StoredType type);

// What to publish, for both Publish() and PublishDelta().
struct Publication {
  std::map<std::string, TableData> tables;
  // What to convert them to. A delta always takes its tables' own types, and
  // fails if this is another.
  std::optional<StoredType> type;
  std::map<std::string, std::string> metadata;
  // Fails with ABORTED unless the newest version is this, or its compaction.
  std::optional<uint64_t> base;
  CheckOptions checks;
  Progress progress;
};

struct FullOptions {
  int parts = 1;  // For each table. Best equal to the number of shards.
  Strategy strategy = Strategy::kMod;
  std::set<std::string> drop_tables;
};

// How far stored values are from those that were given.
struct ConversionError {
  double largest = 0;
  double rms = 0;
  double relative_rms = 0;  // To the root mean square of the values.
};

struct PublishedTable {
  TableInfo table;
  int64_t rows_written = 0;
  int64_t rows_deleted = 0;  // Counts only keys that existed.
  int64_t bytes_written = 0;
  std::optional<ConversionError> error;  // If its rows were converted.
};

struct Published {
  uint64_t version = 0;  // 0 for a dry run, or if the findings refused it.
  std::vector<PublishedTable> tables;  // Those that were named, by name.
  std::vector<Finding> findings;
};

// Replaces or adds whole tables; the model's others carry over. Creates the
// repository and the model if need be. Rows are streamed, never held.
absl::StatusOr<Published> Publish(const ModelPath& path,
                                  const Publication& publication,
                                  const FullOptions& options = {});

// Changes, adds and deletes rows. Each table's keys say which rows it has.
// `deleted` has the keys to remove, by table.
absl::StatusOr<Published> PublishDelta(
    const ModelPath& path, const Publication& publication,
    const std::map<std::string, Keys>& deleted = {});

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_PUBLISH_H_
