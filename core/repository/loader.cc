#include "core/repository/loader.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <ranges>
#include <utility>

#include "core/base/parallel.h"
#include "core/base/status.h"
#include "core/repository/model_folder.h"
#include "core/repository/part_reader.h"
#include "core/storage/table_info.h"
#include "core/table/shard_builder.h"
#include "core/table/table_shard.h"

namespace rowcall {
namespace {

// The lowest hash that ShardOfHash() puts in `part`.
uint64_t FirstHashOf(uint64_t part, uint64_t parts) {
  return ((part << 32) + parts - 1) / parts << 32;
}

// Reads one shard's rows of one layer into a TableShard. The constructor's
// arguments must outlive it.
class LayerLoader {
 public:
  LayerLoader(const ModelFolder& folder, const TableInfo& table,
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

  // Whether the files that Load() reads are there in full.
  absl::Status CheckFiles() const {
    for (int part = 0; std::cmp_less(part, parts_.size()); ++part) {
      if (Needs(part))
        RETURN_IF_ERROR(folder_.OpenPart(*parts_[part]).status());
    }
    return absl::OkStatus();
  }

  int64_t key_bytes() const {
    int64_t bytes = 0;
    for (const Part* part : parts_) {
      if (part->key_text) bytes += part->key_text->size;
    }
    return bytes;
  }

  Footprint Estimate(bool on_disk) const {
    return layer_.parent
               ? EstimateDelta(table_, placement_, delta_size(), on_disk)
               : EstimateTable(table_, placement_, key_bytes(), on_disk);
  }

  // `parent` is for a delta, and `keeping` for a base.
  absl::StatusOr<std::shared_ptr<const TableShard>> Load(
      std::shared_ptr<const TableShard> parent, Keeping keeping, bool map,
      int threads, const std::stop_token& stop) const {
    const bool to_disk = keeping.home.disk != nullptr;
    if (map && !layer_.parent && FormatOf(table_).bytes() > 0) {
      ASSIGN_OR_RETURN(keeping.home.borrowed, MapRows());
      // Keys must be added in the order of their rows.
      if (table_.key_type != KeyType::kDense) threads = 1;
    }
    ASSIGN_OR_RETURN(
        const std::unique_ptr<ShardBuilder> builder,
        layer_.parent
            ? ShardBuilder::ForDelta(std::move(parent), table_, delta_size())
            : ShardBuilder::ForTable(table_, placement_, key_bytes(),
                                     std::move(keeping)));

    const std::vector<Task> tasks = SplitIntoTasks(to_disk);
    // Deltas are too small to be worth a thread.
    RETURN_IF_ERROR(
        RunInParallel(tasks.size(), layer_.parent ? 1 : threads,
                      [&](size_t i) { return Run(tasks[i], *builder, stop); }));
    return builder->Finish();
  }

 private:
  // Rows [first, last) of one part.
  struct Task {
    int part;
    int64_t first;
    int64_t last;
  };

  absl::StatusOr<std::unique_ptr<const BorrowedRows>> MapRows() const {
    std::vector<Tensor> rows;
    for (const Part* part : parts_) {
      ASSIGN_OR_RETURN(rows.emplace_back(), folder_.Map(*part, *part->values));
    }
    std::optional<Partition> partition;
    if (layer_.strategy) {
      partition.emplace(*layer_.strategy, static_cast<int>(parts_.size()),
                        table_.base_rows);
    }
    return std::make_unique<const BorrowedRows>(
        std::move(rows), FormatOf(table_).bytes(), partition);
  }

  bool Needs(int part) const {
    if (holds_all_ || layer_.parent) return true;
    const auto parts = static_cast<int>(parts_.size());
    const auto [shards, strategy, mirror_below] = placement_.layout;
    if (table_.key_type != KeyType::kDense) {
      // After the last part, the first hash wraps round to 0.
      return ShardOfHash(FirstHashOf(part, parts), shards) <=
                 placement_.shard &&
             ShardOfHash(FirstHashOf(part + 1, parts) - 1, shards) >=
                 placement_.shard;
    }
    return parts != shards || layer_.strategy != strategy ||
           part == placement_.shard;
  }

  DeltaSize delta_size() const {
    return {.rows = layer_.parts.empty() ? 0 : layer_.parts[0].rows,
            .deleted = layer_.deleted ? layer_.deleted->rows : 0,
            .key_bytes = key_bytes()};
  }

  std::vector<Task> SplitIntoTasks(bool to_disk) const {
    // The block between two tasks is read by both.
    constexpr int64_t kBlocksPerTask = 128;
    const auto row_bytes = static_cast<int64_t>(FormatOf(table_).bytes());
    // Neighbouring ids then lie in different parts. If the parts are read side
    // by side, each block of the disk is written once, and not once a part.
    const bool interleave =
        to_disk && layer_.strategy == Strategy::kMod && parts_.size() > 1;
    std::vector<Task> tasks;
    for (int index = 0; std::cmp_less(index, parts_.size()); ++index) {
      if (!Needs(index)) continue;
      const Part& part = *parts_[index];
      const int64_t bytes =
          interleave
              ? std::max<int64_t>(DiskRows::kStageBytes / 4 / parts_.size(),
                                  part.block_size)
              : kBlocksPerTask * part.block_size;
      const int64_t step = bytes / row_bytes + 1;
      for (int64_t first = 0; first < part.rows; first += step) {
        tasks.push_back({index, first, std::min(first + step, part.rows)});
      }
    }
    if (interleave) std::ranges::stable_sort(tasks, {}, &Task::first);
    return tasks;
  }

  absl::Status Run(const Task& task, ShardBuilder& builder,
                   const std::stop_token& stop) const {
    const Part& part = *parts_[task.part];
    ASSIGN_OR_RETURN(const File file, folder_.OpenPart(part));
    PartReader reader(file, part);
    std::vector<int64_t> ids;
    for (int64_t first = task.first, last = 0; first < task.last;
         first = last) {
      if (stop.stop_requested()) return Cancelled("the load was cancelled");
      last = std::min(reader.BatchEnd(first), task.last);
      if (!part.keys && !ListIds({task.part, first, last}, ids)) continue;
      ASSIGN_OR_RETURN(RowBatch batch, reader.Read(first, last));
      if (!part.keys) batch.ids = ids;
      const auto apply = [&](auto keys) {
        return part.values ? builder.Add(keys, batch.rows)
                           : builder.Delete(keys);
      };
      RETURN_IF_ERROR(part.key_text ? apply(batch.keys) : apply(batch.ids));
    }
    return absl::OkStatus();
  }

  // The ids of rows of a dense base. False if this shard holds none of them.
  bool ListIds(const Task& rows, std::vector<int64_t>& ids) const {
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

  const ModelFolder& folder_;
  TableInfo table_;  // As of this layer.
  const Layer& layer_;
  std::vector<const Part*> parts_;
  const Placement& placement_;
  bool holds_all_;
};

// The versions of one table that are in memory, by their ids.
using HeldShards = std::map<std::string, std::shared_ptr<const TableShard>>;

HeldShards FindHeld(const TableInfo& table,
                    std::span<const LoadedVersion> held) {
  HeldShards shards;
  for (const LoadedVersion& version : held) {
    const Snapshot& snapshot = *version.snapshot;
    for (size_t i = 0; i < snapshot.tables.size(); ++i) {
      // A manifest could claim any content id, and kernels trust a row's size.
      const TableInfo& other = snapshot.model->tables[i];
      if (other.name != table.name || !HaveSameLayout(other, table)) continue;
      const DiskRows* disk = snapshot.tables[i]->disk();
      if (disk != nullptr && disk->damaged()) continue;
      shards[version.table_ids[i]] = snapshot.tables[i];
    }
  }
  return shards;
}

// That version of a table if it is held and on disk, or null.
std::shared_ptr<const TableShard> FindForerunner(
    const std::string& name, std::span<const LoadedVersion> held,
    uint64_t serving) {
  for (const LoadedVersion& version : held) {
    const auto& [model, shards] = *version.snapshot;
    const auto table = std::ranges::find(model->tables, name, &TableInfo::name);
    if (table == model->tables.end() || model->version != serving) continue;
    const auto& shard = shards[table - model->tables.begin()];
    if (shard->disk() != nullptr) return shard;
  }
  return nullptr;
}

struct TablePlan {
  StoredTable table;
  std::shared_ptr<const TableShard> start;  // Null if `chain` ends in a base.
  Chain chain;
  Keeping keeping;  // For that base.
};

// The LoadPlan. It reads a version's manifest and layers first, so that memory
// can be reserved before any row is read.
class VersionLoadPlan final : public LoadPlan {
 public:
  VersionLoadPlan(ModelFolder folder, const Placement& placement, bool map,
                  std::shared_ptr<Disk> disk)
      : folder_(std::move(folder)),
        placement_(placement),
        map_(map),
        disk_(std::move(disk)) {}

  absl::Status Prepare(uint64_t version, std::span<const LoadedVersion> held,
                       uint64_t serving) {
    ASSIGN_OR_RETURN(const Manifest manifest,
                     folder_.ReadManifest(version, pin_.get()));
    model_ = std::make_shared<ModelInfo>(manifest.Describe(folder_.name()));
    for (const auto& [name, table] : manifest.tables) {
      ASSIGN_OR_RETURN(TablePlan plan,
                       PlanTable(table, FindHeld(table.info, held)));
      if (!plan.start && GoesToDisk(table.info, disk_)) {
        plan.keeping = {{.disk = disk_}, FindForerunner(name, held, serving)};
      }
      extra_ += Estimate(plan);
      tables_.push_back(std::move(plan));
    }
    return absl::OkStatus();
  }

  Footprint extra() const override { return extra_; }

  absl::StatusOr<LoadedVersion> Load(int threads,
                                     const std::stop_token& stop) override {
    auto snapshot = std::make_shared<Snapshot>(Snapshot{.model = model_});
    LoadedVersion loaded = {.snapshot = snapshot, .pin = std::move(pin_)};
    for (TablePlan& plan : tables_) {
      auto shard = LoadTable(plan, threads, stop);
      if (!shard.ok()) {
        return InTable(shard.status(), plan.table.info.name);
      }
      snapshot->tables.push_back(*std::move(shard));
      loaded.table_ids.push_back(IdOf(plan.table.layer));
    }
    return loaded;
  }

 private:
  std::string IdOf(const LayerLink& link) const {
    if (!map_) return link.content_id;
    return fmt::format("{}/{}/{}", link.file.version, link.file.name,
                       link.checksum);
  }

  LayerLoader LoaderOf(const TableInfo& table, const LinkedLayer& layer) const {
    return {folder_, table, layer, placement_};
  }

  absl::Status CheckFiles(const TableInfo& table, const Chain& chain) const {
    for (const LinkedLayer& layer : chain) {
      RETURN_IF_ERROR(LoaderOf(table, layer).CheckFiles());
    }
    return absl::OkStatus();
  }

  // Follows parents from `top` to a held shard or, failing that, a base.
  absl::StatusOr<TablePlan> Descend(const StoredTable& table,
                                    const LayerLink& top,
                                    const HeldShards& held) const {
    TablePlan plan = {.table = table};
    const auto is_held = [&](const LayerLink& link) {
      const auto found = held.find(IdOf(link));
      if (found != held.end()) plan.start = found->second;
      return plan.start != nullptr;
    };
    ASSIGN_OR_RETURN(plan.chain, folder_.ReadChain(table.info, top, is_held));
    return plan;
  }

  // A server that is behind a compaction can still catch up by the deltas that
  // it folded. Leaves `plan` as it is if there is no such way.
  void BypassCompaction(const HeldShards& held, TablePlan& plan) const {
    constexpr int kMostCompactions = 4;
    Chain deltas;
    std::optional<LayerLink> replaced = plan.chain.back().layer.replaces;
    for (int i = 0; i < kMostCompactions && replaced; ++i) {
      absl::StatusOr<TablePlan> older = Descend(plan.table, *replaced, held);
      if (!older.ok()) return;
      if (!older->start) {
        replaced = older->chain.back().layer.replaces;
        older->chain.pop_back();
      }
      std::ranges::move(older->chain, std::back_inserter(deltas));
      if (!older->start) continue;
      if (!CheckFiles(plan.table.info, deltas).ok()) return;
      plan.start = older->start;
      plan.chain.pop_back();
      std::ranges::move(deltas, std::back_inserter(plan.chain));
      return;
    }
  }

  absl::StatusOr<TablePlan> PlanTable(const StoredTable& table,
                                      const HeldShards& held) const {
    ASSIGN_OR_RETURN(TablePlan plan, Descend(table, table.layer, held));
    if (!plan.start && !held.empty() && !map_) BypassCompaction(held, plan);
    RETURN_IF_ERROR(CheckFiles(table.info, plan.chain));
    return plan;
  }

  Footprint Estimate(const TablePlan& plan) const {
    const bool on_disk = GoesToDisk(plan.table.info, disk_);
    Footprint base;
    Footprint all_deltas;
    int64_t largest_delta = 0;
    int64_t key_bytes = 0;
    for (const LinkedLayer& layer : plan.chain) {
      const LayerLoader loader = LoaderOf(plan.table.info, layer);
      key_bytes += loader.key_bytes();
      const Footprint needed = loader.Estimate(on_disk);
      if (layer.layer.parent) {
        all_deltas += needed;
        largest_delta = std::max(largest_delta, needed.memory);
      } else {
        base = needed;
      }
    }
    // While an older version is held, no delta can be absorbed into its rows.
    if (plan.start) return all_deltas;
    const Footprint absorbed =
        EstimateTable(plan.table.info, placement_, key_bytes, on_disk);
    return {std::max(base.memory, absorbed.memory) + largest_delta,
            std::max(base.disk, absorbed.disk)};
  }

  absl::StatusOr<std::shared_ptr<const TableShard>> LoadTable(
      TablePlan& plan, int threads, const std::stop_token& stop) const {
    std::shared_ptr<const TableShard> shard = std::move(plan.start);
    for (const LinkedLayer& layer : std::views::reverse(plan.chain)) {
      ASSIGN_OR_RETURN(
          shard, LoaderOf(plan.table.info, layer)
                     .Load(std::move(shard), std::exchange(plan.keeping, {}),
                           map_, threads, stop));
      ASSIGN_OR_RETURN(shard, shard->Settle());
    }
    return shard;
  }

  ModelFolder folder_;
  Placement placement_;
  bool map_;
  std::shared_ptr<Disk> disk_;
  std::shared_ptr<File> pin_ = std::make_shared<File>();
  std::shared_ptr<const ModelInfo> model_;
  std::vector<TablePlan> tables_;
  Footprint extra_;
};

absl::StatusOr<std::unique_ptr<LoadPlan>> PlanLoad(
    const ModelPath& path, uint64_t version, const Placement& placement,
    std::span<const LoadedVersion> held, bool map, std::shared_ptr<Disk> disk,
    uint64_t serving) {
  ASSIGN_OR_RETURN(ModelFolder folder, ModelFolder::At(path));
  auto plan = std::make_unique<VersionLoadPlan>(std::move(folder), placement,
                                                map, std::move(disk));
  RETURN_IF_ERROR(plan->Prepare(version, held, serving));
  return plan;
}

}  // namespace

absl::StatusOr<std::unique_ptr<LoadPlan>> LoadPlan::Create(
    const ModelPath& path, uint64_t version, const Placement& placement,
    std::span<const LoadedVersion> held, std::shared_ptr<Disk> disk,
    uint64_t serving) {
  return PlanLoad(path, version, placement, held, /*map=*/false,
                  std::move(disk), serving);
}

absl::StatusOr<std::unique_ptr<LoadPlan>> LoadPlan::CreateMapped(
    const ModelPath& path, uint64_t version,
    std::span<const LoadedVersion> held) {
  return PlanLoad(path, version, Placement(), held, /*map=*/true, nullptr, 0);
}

}  // namespace rowcall
