#ifndef ROWCALL_CORE_TABLE_SNAPSHOT_H_
#define ROWCALL_CORE_TABLE_SNAPSHOT_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/partition/partition.h"
#include "core/table/table_data.h"
#include "core/table/table_shard.h"
#include "rowcall/description.h"

namespace rowcall {

class Disk;

// One shard's rows of one version of a model: all that is needed to answer a
// call. It is immutable. A reader keeps its shared pointer for as long as it
// uses row addresses, and no longer, because an old snapshot keeps deltas from
// being absorbed.
struct Snapshot {
  std::shared_ptr<const ModelInfo> model;
  std::vector<std::shared_ptr<const TableShard>> tables;  // As `model->tables`.
};

// Copies the placement's rows of `tables` into memory, or to `disk`, as version
// 1 of the model "default". Its content id is a fingerprint of every row and
// key, so that servers that were given different files cannot pass as one
// cluster.
absl::StatusOr<std::shared_ptr<const Snapshot>> LoadSnapshot(
    const std::map<std::string, TableData>& tables, const Placement& placement,
    const std::shared_ptr<Disk>& disk = nullptr);

}  // namespace rowcall

#endif  // ROWCALL_CORE_TABLE_SNAPSHOT_H_
