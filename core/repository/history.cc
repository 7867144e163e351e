#include "core/repository/history.h"

#include <ranges>
#include <utility>

#include "core/base/status.h"
#include "core/repository/draft.h"
#include "core/repository/fold.h"
#include "core/repository/table_writer.h"

namespace rowcall {
namespace {

// A new base that is in the draft.
struct Folded {
  LayerLink replaces;
  StoredTable base;
  int64_t deltas = 0;
};

absl::StatusOr<Folded> WriteFolded(const ModelFolder& folder,
                                   const Draft& draft, const StoredTable& table,
                                   const Chain& chain,
                                   const Progress& progress) {
  ASSIGN_OR_RETURN(const RowSource source, Fold(folder, table.info, chain));
  const Layer& old_base = chain.back().layer;
  Layer layer = {.replaces = table.layer, .strategy = old_base.strategy};
  ASSIGN_OR_RETURN(
      layer.parts,
      WriteParts(draft.path(), source, static_cast<int>(old_base.parts.size()),
                 layer.strategy.value_or(Strategy::kMod), progress));
  ASSIGN_OR_RETURN(StoredTable base, StoreLayer(draft, source.table, layer));
  return Folded{table.layer, std::move(base), std::ssize(chain) - 1};
}

// Moves `table` onto the new base, with the deltas that it has gained since it
// was folded. Their rows stay where they are. False if it has been replaced.
absl::StatusOr<bool> Rebase(const ModelFolder& folder, const Draft& draft,
                            const Folded& folded, StoredTable& table) {
  const auto was_folded = [&](const LayerLink& link) {
    return link.file == folded.replaces.file;
  };
  ASSIGN_OR_RETURN(Chain later,
                   folder.ReadChain(table.info, table.layer, was_folded));
  if (!later.empty() && !later.back().layer.parent) return false;

  // Folding counts rows exactly, where a delta goes by hashes.
  const int64_t correction = folded.base.layer.rows - folded.replaces.rows;
  LayerLink top = folded.base.layer;
  int count = 0;
  for (auto& [link, layer] : std::views::reverse(later)) {
    layer.parent = top;
    link.file = {0, fmt::format("{}.layer-{}.json", table.info.name, ++count)};
    link.rows += correction;
    ASSIGN_OR_RETURN(top, draft.WriteLayer(layer, link));
  }
  table.info.rows = top.rows;
  table.layer = std::move(top);
  return true;
}

}  // namespace

absl::StatusOr<uint64_t> Rollback(const ModelPath& path, uint64_t version) {
  ASSIGN_OR_RETURN(const ModelFolder folder, ModelFolder::At(path));
  ASSIGN_OR_RETURN(const auto numbers, folder.ListNumbers());
  if (numbers.empty()) return NoSuchModel(path);
  ASSIGN_OR_RETURN(const auto draft, Draft::Begin(folder));
  return draft->Commit([&]() -> absl::StatusOr<Manifest> {
    absl::StatusOr<Manifest> manifest = folder.ReadManifest(version);
    if (absl::IsNotFound(manifest.status())) {
      return NotFound("{}; `rowcall versions` lists those it has",
                      Message(manifest.status()));
    }
    RETURN_IF_ERROR(manifest.status());
    for (const auto& [name, table] : manifest->tables) {
      RETURN_IF_ERROR(
          Annotate(folder.CheckFiles(table),
                   fmt::format("version {} is not whole", version)));
    }
    manifest->kind = VersionKind::kRollback;
    manifest->same_as = version;
    return manifest;
  });
}

absl::StatusOr<uint64_t> Drop(const ModelPath& path) {
  ASSIGN_OR_RETURN(const ModelFolder folder, ModelFolder::At(path));
  ASSIGN_OR_RETURN(const VersionList list, folder.ListVersions(0, 1));
  if (list.versions.empty()) return NoSuchModel(path);
  ASSIGN_OR_RETURN(const auto draft, Draft::Begin(folder));
  return draft->CommitDrop();
}

absl::StatusOr<Compacted> Compact(const ModelPath& path,
                                  const Progress& progress) {
  ASSIGN_OR_RETURN(const ModelFolder folder, ModelFolder::At(path));
  File pin;
  ASSIGN_OR_RETURN(const Manifest seen, ReadNewest(path, &pin));
  ASSIGN_OR_RETURN(const auto draft, Draft::Begin(folder));
  std::map<std::string, Folded> bases;
  for (const auto& [name, table] : seen.tables) {
    ASSIGN_OR_RETURN(const Chain chain,
                     folder.ReadChain(table.info, table.layer));
    if (chain.size() == 1) continue;
    ASSIGN_OR_RETURN(bases[name],
                     WriteFolded(folder, *draft, table, chain, progress));
  }
  Compacted result;
  if (bases.empty()) return result;

  const auto compose = [&]() -> absl::StatusOr<Manifest> {
    ASSIGN_OR_RETURN(Manifest manifest, ReadNewest(path));
    for (auto& [name, table] : manifest.tables) {
      const auto folded = bases.find(name);
      if (folded == bases.end()) continue;
      ASSIGN_OR_RETURN(const bool moved,
                       Rebase(folder, *draft, folded->second, table));
      if (moved) result.deltas[name] = folded->second.deltas;
    }
    if (result.deltas.empty()) {
      return Aborted(
          "version {} was replaced while it was being compacted; run the "
          "command again",
          seen.version);
    }
    if (manifest.kind != VersionKind::kCompaction) {
      manifest.kind = VersionKind::kCompaction;
      manifest.same_as = manifest.version;
    }
    return manifest;
  };
  ASSIGN_OR_RETURN(result.version, draft->Commit(compose));
  return result;
}

}  // namespace rowcall
