#include "core/repository/loader.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <ranges>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/repository/layer_loader.h"
#include "core/repository/model_folder.h"
#include "core/storage/table_info.h"

namespace rowcall {
namespace {

// The versions of one table that are in memory, by content id.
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
      shards[version.table_ids[i]] = snapshot.tables[i];
    }
  }
  return shards;
}

struct TablePlan {
  StoredTable table;
  std::shared_ptr<const TableShard> start;  // Null if `chain` ends in a base.
  Chain chain;
};

class Plan final : public LoadPlan {
 public:
  Plan(ModelFolder folder, const Placement& placement)
      : folder_(std::move(folder)), placement_(placement) {}

  absl::Status Prepare(uint64_t version, std::span<const LoadedVersion> held) {
    ASSIGN_OR_RETURN(const Manifest manifest,
                     folder_.ReadManifest(version, pin_.get()));
    model_ = std::make_shared<ModelInfo>(manifest.Describe(folder_.name()));
    for (const auto& [name, table] : manifest.tables) {
      ASSIGN_OR_RETURN(TablePlan plan,
                       PlanTable(table, FindHeld(table.info, held)));
      extra_bytes_ += EstimateBytes(plan);
      tables_.push_back(std::move(plan));
    }
    return absl::OkStatus();
  }

  int64_t extra_bytes() const override { return extra_bytes_; }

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
      loaded.table_ids.push_back(plan.table.layer.content_id);
    }
    return loaded;
  }

 private:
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
      const auto found = held.find(link.content_id);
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
    if (!plan.start && !held.empty()) BypassCompaction(held, plan);
    RETURN_IF_ERROR(CheckFiles(table.info, plan.chain));
    return plan;
  }

  int64_t EstimateBytes(const TablePlan& plan) const {
    int64_t base = 0;
    int64_t all_deltas = 0;
    int64_t largest_delta = 0;
    int64_t key_bytes = 0;
    for (const LinkedLayer& layer : plan.chain) {
      const LayerLoader loader = LoaderOf(plan.table.info, layer);
      key_bytes += loader.key_bytes();
      if (layer.layer.parent) {
        all_deltas += loader.EstimateBytes();
        largest_delta = std::max(largest_delta, loader.EstimateBytes());
      } else {
        base = loader.EstimateBytes();
      }
    }
    // While an older version is held, no delta can be absorbed into its rows.
    if (plan.start) return all_deltas;
    const int64_t absorbed =
        EstimateTableBytes(plan.table.info, placement_, key_bytes);
    return std::max(base, absorbed) + largest_delta;
  }

  absl::StatusOr<std::shared_ptr<const TableShard>> LoadTable(
      TablePlan& plan, int threads, const std::stop_token& stop) const {
    std::shared_ptr<const TableShard> shard = std::move(plan.start);
    for (const LinkedLayer& layer : std::views::reverse(plan.chain)) {
      ASSIGN_OR_RETURN(shard, LoaderOf(plan.table.info, layer)
                                  .Load(std::move(shard), threads, stop));
      ASSIGN_OR_RETURN(shard, shard->Settle());
    }
    return shard;
  }

  ModelFolder folder_;
  Placement placement_;
  std::shared_ptr<File> pin_ = std::make_shared<File>();
  std::shared_ptr<const ModelInfo> model_;
  std::vector<TablePlan> tables_;
  int64_t extra_bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LoadPlan>> LoadPlan::Create(
    const ModelPath& path, uint64_t version, const Placement& placement,
    std::span<const LoadedVersion> held) {
  ASSIGN_OR_RETURN(ModelFolder folder, ModelFolder::At(path));
  auto plan = std::make_unique<Plan>(std::move(folder), placement);
  RETURN_IF_ERROR(plan->Prepare(version, held));
  return plan;
}

}  // namespace rowcall
