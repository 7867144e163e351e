#include "core/repository/layer_loader.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <utility>

#include "core/base/status.h"
#include "core/repository/part_reader.h"
#include "core/storage/table_info.h"

namespace rowcall {
namespace {

// The lowest hash that ShardOfHash() puts in `part`.
uint64_t FirstHashOf(uint64_t part, uint64_t parts) {
  return ((part << 32) + parts - 1) / parts << 32;
}

}  // namespace

LayerLoader::LayerLoader(const ModelFolder& folder, const TableInfo& table,
                         const LinkedLayer& layer, const Placement& placement)
    : folder_(folder),
      table_(table),
      layer_(layer.layer),
      parts_(layer_.AllParts()),
      placement_(placement),
      holds_all_(placement.layout.shards == 1 ||
                 IsMirrored(table, placement.layout)) {
  table_.rows = layer.link.rows;
}

bool LayerLoader::Needs(int part) const {
  if (holds_all_ || layer_.parent) return true;
  const auto parts = static_cast<int>(parts_.size());
  const auto [shards, strategy, mirror_below] = placement_.layout;
  if (table_.key_type != KeyType::kDense) {
    // After the last part, the first hash wraps round to 0.
    return ShardOfHash(FirstHashOf(part, parts), shards) <= placement_.shard &&
           ShardOfHash(FirstHashOf(part + 1, parts) - 1, shards) >=
               placement_.shard;
  }
  return parts != shards || layer_.strategy != strategy ||
         part == placement_.shard;
}

absl::Status LayerLoader::CheckFiles() const {
  for (int part = 0; std::cmp_less(part, parts_.size()); ++part) {
    if (Needs(part)) RETURN_IF_ERROR(folder_.OpenPart(*parts_[part]).status());
  }
  return absl::OkStatus();
}

int64_t LayerLoader::key_bytes() const {
  int64_t bytes = 0;
  for (const Part* part : parts_) {
    if (part->key_text) bytes += part->key_text->size;
  }
  return bytes;
}

DeltaSize LayerLoader::delta_size() const {
  return {.rows = layer_.parts.empty() ? 0 : layer_.parts[0].rows,
          .deleted = layer_.deleted ? layer_.deleted->rows : 0,
          .key_bytes = key_bytes()};
}

int64_t LayerLoader::EstimateBytes() const {
  return layer_.parent ? EstimateDeltaBytes(table_, placement_, delta_size())
                       : EstimateTableBytes(table_, placement_, key_bytes());
}

std::vector<LayerLoader::Task> LayerLoader::SplitIntoTasks() const {
  // The block between two tasks is read by both.
  constexpr int64_t kBlocksPerTask = 128;
  const auto row_bytes = static_cast<int64_t>(FormatOf(table_).bytes());
  std::vector<Task> tasks;
  for (int index = 0; std::cmp_less(index, parts_.size()); ++index) {
    if (!Needs(index)) continue;
    const Part& part = *parts_[index];
    const int64_t step = kBlocksPerTask * part.block_size / row_bytes + 1;
    for (int64_t first = 0; first < part.rows; first += step) {
      tasks.push_back({index, first, std::min(first + step, part.rows)});
    }
  }
  return tasks;
}

bool LayerLoader::ListIds(const Task& rows, std::vector<int64_t>& ids) const {
  const Partition stored(*layer_.strategy, static_cast<int>(parts_.size()),
                         table_.base_rows);
  ids.resize(rows.last - rows.first);
  int64_t index = rows.first;
  for (int64_t& id : ids) id = stored.IdAt({rows.part, index++});
  const Partition served(placement_.layout.strategy, placement_.layout.shards,
                         table_.base_rows);
  return holds_all_ || std::ranges::any_of(ids, [&](int64_t id) {
           return served.Locate(id).shard == placement_.shard;
         });
}

absl::Status LayerLoader::Run(const Task& task, ShardBuilder& builder,
                              const std::stop_token& stop) const {
  const Part& part = *parts_[task.part];
  ASSIGN_OR_RETURN(const File file, folder_.OpenPart(part));
  PartReader reader(file, part);
  std::vector<int64_t> ids;
  for (int64_t first = task.first, last = 0; first < task.last; first = last) {
    if (stop.stop_requested()) return Cancelled("the load was cancelled");
    last = std::min(reader.BatchEnd(first), task.last);
    if (!part.keys && !ListIds({task.part, first, last}, ids)) continue;
    ASSIGN_OR_RETURN(RowBatch batch, reader.Read(first, last));
    if (!part.keys) batch.ids = ids;
    const auto apply = [&](auto keys) {
      return part.values ? builder.Add(keys, batch.rows) : builder.Delete(keys);
    };
    RETURN_IF_ERROR(part.key_text ? apply(batch.keys) : apply(batch.ids));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const TableShard>> LayerLoader::Load(
    std::shared_ptr<const TableShard> parent, int threads,
    const std::stop_token& stop) const {
  ASSIGN_OR_RETURN(
      const std::unique_ptr<ShardBuilder> builder,
      layer_.parent
          ? ShardBuilder::ForDelta(std::move(parent), table_, delta_size())
          : ShardBuilder::ForTable(table_, placement_, key_bytes()));

  const std::vector<Task> tasks = SplitIntoTasks();
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    absl::Status status;
    for (size_t i = next++; i < tasks.size(); i = next++) {
      status.Update(Run(tasks[i], *builder, stop));
      if (!status.ok()) next = tasks.size();
    }
    return status;
  };
  // Deltas are too small to be worth a thread.
  const size_t wanted = layer_.parent ? 1 : std::max(threads, 1);
  std::vector<std::future<absl::Status>> others;
  while (others.size() + 1 < std::min(wanted, tasks.size())) {
    others.push_back(std::async(std::launch::async, work));
  }
  absl::Status status = work();
  for (auto& other : others) status.Update(other.get());
  RETURN_IF_ERROR(status);
  return builder->Finish();
}

}  // namespace rowcall
