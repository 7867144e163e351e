#include "server/table_loader.h"

#include <map>
#include <string>

#include "absl/time/clock.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/table/shard_builder.h"
#include "core/table/snapshot.h"
#include "flags/table_flags.h"
#include "server/versions/resident_versions.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

// An error now says more than the kernel killing the process later.
absl::StatusOr<int64_t> BytesIfTheyFit(
    const std::map<std::string, TableData>& tables,
    const ServerOptions& options, const std::shared_ptr<Disk>& disk) {
  Footprint needed = {.memory = disk ? disk->options().cache_bytes : 0};
  for (const auto& [name, data] : tables) {
    ASSIGN_OR_RETURN(const TableInfo table, Inspect(name, data));
    needed += EstimateTable(table, options.placement, data.keys.text.size(),
                            GoesToDisk(table, disk));
  }
  if (needed.disk > 0) RETURN_IF_ERROR(CheckDiskRoom(*disk, needed.disk, 0));
  const int64_t limit = options.versions.memory_limit;
  if (limit == 0 || needed.memory <= limit) return needed.memory;
  return ResourceExhausted(
      "this shard's rows{} need {}, and the memory limit is {}; use more "
      "shards or {}, or raise --memory-limit",
      disk ? " and the cache" : "", FormatBytes(needed.memory),
      FormatBytes(limit), disk ? "a smaller --cache-size" : "--storage disk");
}

}  // namespace

absl::StatusOr<Catalog::Contents> LoadTables(
    const ServerOptions& options, const std::shared_ptr<MemoryBudget>& memory,
    const std::shared_ptr<Disk>& disk) {
  const absl::Time start = absl::Now();
  ASSIGN_OR_RETURN(const auto tables, flags::ReadTables(options.tables));
  ASSIGN_OR_RETURN(const int64_t bytes, BytesIfTheyFit(tables, options, disk));
  memory->SetTableBytes(bytes);
  ASSIGN_OR_RETURN(const auto snapshot,
                   LoadSnapshot(tables, options.placement, disk));
  RETURN_IF_ERROR(CheckUnchanged(tables));

  const ModelInfo& model = *snapshot->model;
  ModelStatus status{
      .name = model.name, .serving = model.version, .held = {model.version}};
  for (size_t i = 0; i < model.tables.size(); ++i) {
    const TableHolding& held =
        status.tables.emplace_back(snapshot->tables[i]->holding());
    spdlog::info("table {}: holding {} of {} rows in {}{}",
                 Quote(model.tables[i].name), held.rows, model.tables[i].rows,
                 FormatBytes(held.on_disk ? held.disk_bytes : held.bytes),
                 held.on_disk ? " on disk" : "");
  }
  spdlog::info("loaded in {:.2f} s",
               absl::ToDoubleSeconds(absl::Now() - start));
  return Catalog::Contents{
      .ready = true, .models = {status}, .snapshots = {snapshot}};
}

}  // namespace rowcall
