#include "core/repository/publish.h"

#include <memory>
#include <ranges>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/partition/partition.h"
#include "core/repository/draft.h"
#include "core/repository/table_writer.h"
#include "core/repository/validate.h"

namespace rowcall {
namespace {

using StoredTables = std::map<std::string, StoredTable>;

absl::Status CheckRequest(const Publication& publication,
                          const FullOptions& options) {
  if (publication.tables.empty() && options.drop_tables.empty()) {
    return InvalidArgument("there is nothing to publish; name a table");
  }
  if (options.parts < 1 || options.parts > kMaxShards) {
    return InvalidArgument("a table has 1 to {} parts, not {}", kMaxShards,
                           options.parts);
  }
  for (const std::string& name : options.drop_tables) {
    if (!publication.tables.contains(name)) continue;
    return InvalidArgument("table {} cannot be both published and dropped",
                           Quote(name));
  }
  return CheckMetadata(publication.metadata);
}

// The newest version that can be read, or an empty one for a new model. If that
// is not the newest of all, `damage` says why.
absl::StatusOr<Manifest> ReadParent(const ModelFolder& folder,
                                    absl::Status& damage) {
  for (const size_t limit : {size_t{1}, SIZE_MAX}) {
    ASSIGN_OR_RETURN(const VersionList list, folder.ListVersions(0, limit));
    for (const uint64_t version : std::views::reverse(list.versions)) {
      absl::StatusOr<Manifest> manifest = folder.ReadManifest(version);
      if (!absl::IsDataLoss(manifest.status())) return manifest;
      damage.Update(manifest.status());
    }
  }
  return Manifest();
}

// The newest version, and its tables that this publish neither replaces nor
// drops.
struct Inheritance {
  Manifest parent;
  StoredTables tables;
};

absl::StatusOr<Inheritance> CarryOver(const ModelFolder& folder,
                                      const Publication& publication,
                                      const FullOptions& options) {
  absl::Status damage;
  ASSIGN_OR_RETURN(Manifest parent, ReadParent(folder, damage));
  if (publication.base) RETURN_IF_ERROR(damage);
  RETURN_IF_ERROR(CheckBase(parent, publication.base));
  StoredTables tables = parent.tables;
  for (const std::string& name : options.drop_tables) {
    if (tables.erase(name) > 0) continue;
    return NotFound("model {} has no table {} to drop", Quote(folder.name()),
                    Quote(name));
  }
  for (const auto& [name, data] : publication.tables) tables.erase(name);
  if (tables.empty() && publication.tables.empty()) {
    return InvalidArgument(
        "that would leave model {} with no tables; use `rowcall drop` to "
        "retire it",
        Quote(folder.name()));
  }
  for (const auto& [name, table] : tables) {
    const absl::Status status = damage.ok() ? folder.CheckFiles(table) : damage;
    if (status.ok()) continue;
    return FailedPrecondition(
        "table {} cannot carry over: {}; publish or drop that table too, or "
        "`rowcall rollback` to a sound version",
        Quote(name), Message(status));
  }
  return Inheritance{std::move(parent), std::move(tables)};
}

absl::StatusOr<TableWriter> PrepareTable(const std::string& name,
                                         const TableData& data,
                                         std::optional<StoredType> type) {
  ASSIGN_OR_RETURN(const TableInfo given, Inspect(name, data));
  TableInfo stored = given;
  if (type) {
    stored.dtype = type->dtype;
    stored.quantization = type->quantization;
  }
  return TableWriter::Create(data, given, stored);
}

}  // namespace

absl::StatusOr<Published> Publish(const ModelPath& path,
                                  const Publication& publication,
                                  const FullOptions& options) {
  ASSIGN_OR_RETURN(const ModelFolder folder, ModelFolder::At(path));
  RETURN_IF_ERROR(CheckRequest(publication, options));
  std::vector<TableWriter> writers;
  for (const auto& [name, data] : publication.tables) {
    ASSIGN_OR_RETURN(TableWriter writer,
                     PrepareTable(name, data, publication.type));
    writers.push_back(std::move(writer));
  }
  {
    // Only the answer under the commit's lock counts, but a mistake should not
    // wait for a terabyte to be written. A new model has nothing to lock.
    const absl::StatusOr<File> lock =
        publication.checks.dry_run ? File() : LockModel(folder);
    RETURN_IF_ERROR(CarryOver(folder, publication, options).status());
  }

  std::unique_ptr<Draft> draft;
  if (!publication.checks.dry_run) {
    RETURN_IF_ERROR(CreateModel(path));
    ASSIGN_OR_RETURN(draft, Draft::Begin(folder));
  }
  Published published;
  StoredTables written;
  for (TableWriter& writer : writers) {
    Layer layer;
    ASSIGN_OR_RETURN(PublishedTable done,
                     writer.Write(draft.get(), options.parts, options.strategy,
                                  publication.progress, layer));
    done.table.rows = done.table.base_rows = done.rows_written;
    if (done.table.key_type == KeyType::kDense) {
      layer.strategy = options.strategy;
    }
    if (draft) {
      ASSIGN_OR_RETURN(written[done.table.name],
                       StoreLayer(*draft, done.table, layer));
    }
    published.tables.push_back(std::move(done));
  }

  const auto compose = [&]() -> absl::StatusOr<Manifest> {
    ASSIGN_OR_RETURN(Inheritance old, CarryOver(folder, publication, options));
    Checks checks(folder, old.parent, publication.checks);
    for (size_t i = 0; i < writers.size(); ++i) {
      const TableInfo& table = published.tables[i].table;
      written[table.name].scale = checks.OfWhole(
          table, {writers[i].source().keys, writers[i].survey()});
      for (const auto& [name, kept] : old.tables) {
        checks.OfName(table.name, name);
      }
    }
    published.findings = checks.findings();
    old.tables.merge(written);
    return Manifest{.metadata = publication.metadata,
                    .tables = std::move(old.tables)};
  };
  RETURN_IF_ERROR(
      CommitIfChecked(draft.get(), compose, publication.checks, published));
  return published;
}

}  // namespace rowcall
