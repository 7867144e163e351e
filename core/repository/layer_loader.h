// Turns one layer into a TableShard.

#ifndef ROWCALL_CORE_REPOSITORY_LAYER_LOADER_H_
#define ROWCALL_CORE_REPOSITORY_LAYER_LOADER_H_

#include <cstdint>
#include <memory>
#include <stop_token>
#include <vector>

#include "absl/status/statusor.h"
#include "core/partition/partition.h"
#include "core/repository/model_folder.h"
#include "core/table/shard_builder.h"
#include "core/table/table_shard.h"

namespace rowcall {

// One placement's share of a layer. Its arguments must outlive it.
class LayerLoader {
 public:
  LayerLoader(const ModelFolder& folder, const TableInfo& table,
              const LinkedLayer& layer, const Placement& placement);

  // Whether the files that Load() reads are there in full.
  absl::Status CheckFiles() const;

  int64_t key_bytes() const;
  int64_t EstimateBytes() const;

  // `parent` is null for a base.
  absl::StatusOr<std::shared_ptr<const TableShard>> Load(
      std::shared_ptr<const TableShard> parent, int threads,
      const std::stop_token& stop) const;

 private:
  // Rows [first, last) of one part.
  struct Task {
    int part;
    int64_t first;
    int64_t last;
  };

  bool Needs(int part) const;
  DeltaSize delta_size() const;
  std::vector<Task> SplitIntoTasks() const;
  absl::Status Run(const Task& task, ShardBuilder& builder,
                   const std::stop_token& stop) const;
  // The ids of rows of a dense base. False if this shard holds none of them.
  bool ListIds(const Task& rows, std::vector<int64_t>& ids) const;

  const ModelFolder& folder_;
  TableInfo table_;  // As of this layer.
  const Layer& layer_;
  std::vector<const Part*> parts_;
  const Placement& placement_;
  bool holds_all_;
};

}  // namespace rowcall

#endif  // ROWCALL_CORE_REPOSITORY_LAYER_LOADER_H_
