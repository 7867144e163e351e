// PublishDelta(), from publish.h.

#include <algorithm>
#include <memory>
#include <utility>

#include "core/base/advice.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/repository/delta_keys.h"
#include "core/repository/draft.h"
#include "core/repository/publish.h"
#include "core/repository/table_writer.h"
#include "core/repository/validate.h"
#include "core/storage/table_info.h"
#include "core/tensor/mapped_file.h"

namespace rowcall {
namespace {

// One table's share of a delta, with its files written.
struct Change {
  Keys changed;
  Keys deleted;
  GivenRows given;
  Layer layer;
  PublishedTable done;
};

absl::StatusOr<StoredTable*> FindTable(Manifest& parent,
                                       const std::string& name) {
  const auto found = parent.tables.find(name);
  if (found != parent.tables.end()) return &found->second;
  return NotFound(
      "version {} has no table {} for a delta to change; publish the table "
      "whole{}",
      parent.version, Quote(name), Advise(&Wording::without_delta));
}

absl::Status CheckFit(const TableInfo& given, const TableInfo& stored,
                      std::optional<StoredType> type) {
  if (given.key_type == KeyType::kDense) {
    return InvalidArgument("a delta must say which rows it has{}",
                           Advise(&Wording::give_delta_keys, stored.name));
  }
  if (given.row_shape != stored.row_shape) {
    return InvalidArgument(
        "its rows have shape {} but the delta's have {}; only a full publish "
        "can change that",
        FormatShape(stored.row_shape), FormatShape(given.row_shape));
  }
  if (type && *type != StoredType::Of(stored)) {
    return InvalidArgument(
        "it is stored as {}, and only a full publish can make that {}{}",
        Name(StoredType::Of(stored)), Name(*type),
        Advise(&Wording::leave_out_dtype));
  }
  return absl::OkStatus();
}

// Here and below, a dry run has no `draft`.
absl::Status WriteChanged(const Draft* draft, TableData data,
                          const Publication& publication, Change& change) {
  const TableInfo stored = change.done.table;
  ASSIGN_OR_RETURN(const TableInfo given, Inspect(stored.name, data));
  RETURN_IF_ERROR(
      InTable(CheckFit(given, stored, publication.type), stored.name));
  absl::StatusOr<Keys> keys = ConvertKeys(data.keys, stored);
  RETURN_IF_ERROR(InTable(keys.status(), stored.name));
  RETURN_IF_ERROR(CheckUnchanged(data.keys.numbers));
  data.keys = *std::move(keys);
  ASSIGN_OR_RETURN(TableWriter writer,
                   TableWriter::Create(data, given, stored));
  ASSIGN_OR_RETURN(change.done,
                   writer.Write(draft, 1, Strategy::kMod, publication.progress,
                                change.layer));
  change.given = {data.keys, writer.survey()};
  ASSIGN_OR_RETURN(change.changed, writer.source().skipped.empty()
                                       ? data.keys
                                       : DistinctKeys(data.keys));
  return absl::OkStatus();
}

absl::Status WriteDeleted(const Draft* draft, const Keys& keys,
                          Change& change) {
  const TableInfo& table = change.done.table;
  if (table.key_type == KeyType::kDense) {
    return InvalidArgument(
        "it is dense, so its rows cannot be deleted; overwrite them, or "
        "publish it whole{} to make it keyed",
        Advise(&Wording::with_keys));
  }
  ASSIGN_OR_RETURN(const Keys converted, ConvertKeys(keys, table));
  ASSIGN_OR_RETURN(change.deleted, DistinctKeys(converted));
  RETURN_IF_ERROR(CheckUnchanged(keys.numbers));
  RETURN_IF_ERROR(CheckDisjoint(change.changed, change.deleted));
  if (draft == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(std::vector<Part> parts,
                   WriteParts(draft->path(), {table, change.deleted}, 1,
                              Strategy::kMod, {}));
  change.done.bytes_written += parts[0].size;
  change.layer.deleted = std::move(parts[0]);
  return absl::OkStatus();
}

// How many of the distinct `ids` a dense table of `rows` rows gains.
absl::StatusOr<int64_t> CountAppended(const Keys& ids, int64_t rows) {
  std::vector<int64_t> added;
  for (int64_t i = 0; i < ids.size(); ++i) {
    const int64_t id = ids.IntegerAt(i);
    if (id < 0) {
      return OutOfRange(
          "id {} at position {} is negative, and the table is dense", id, i);
    }
    if (id >= rows) added.push_back(id);
  }
  std::ranges::sort(added);
  for (int64_t i = 0; i < std::ssize(added); ++i) {
    if (added[i] == rows + i) continue;
    return OutOfRange(
        "it is dense and has {} rows, so id {} would leave a hole at {}; add "
        "every row up to it, or publish the table whole{}",
        rows, added[i], rows + i, Advise(&Wording::with_keys));
  }
  return std::ssize(added);
}

// Puts the change on top of `table`, which is the newest.
absl::Status Attach(const ModelFolder& folder, const Draft* draft,
                    Checks& checks, Change& change, StoredTable& table) {
  TableInfo info = table.info;
  const TableInfo& expected = change.done.table;
  if (StoredType::Of(info) != StoredType::Of(expected) ||
      info.key_type != expected.key_type ||
      info.row_shape != expected.row_shape) {
    return Aborted(
        "it was published with another type while the delta was being "
        "written; run the command again");
  }
  if (info.key_type == KeyType::kDense) {
    // Checking every layer would make each delta slower than the last.
    ASSIGN_OR_RETURN(const Layer top, folder.ReadLayer(info, table.layer));
    RETURN_IF_ERROR(folder.CheckParts(top));
    ASSIGN_OR_RETURN(const int64_t added,
                     CountAppended(change.changed, info.rows));
    info.rows += added;
  } else {
    ASSIGN_OR_RETURN(const Chain chain, folder.ReadChain(info, table.layer));
    ASSIGN_OR_RETURN(const int64_t replaced,
                     CountExisting(folder, chain, change.changed));
    ASSIGN_OR_RETURN(change.done.rows_deleted,
                     CountExisting(folder, chain, change.deleted));
    info.rows = std::max<int64_t>(0, info.rows + change.changed.size() -
                                         replaced - change.done.rows_deleted);
  }
  RETURN_IF_ERROR(CheckUnchanged(change.changed.numbers));
  change.layer.parent = table.layer;
  change.done.table = info;
  change.given.deleted = change.deleted;
  change.given.rows_deleted = change.done.rows_deleted;
  const std::optional<Scale> scale = checks.OfDelta(info, change.given);
  if (draft == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(table, StoreLayer(*draft, info, change.layer));
  table.scale = scale;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Published> PublishDelta(
    const ModelPath& path, const Publication& publication,
    const std::map<std::string, Keys>& deleted) {
  ASSIGN_OR_RETURN(const ModelFolder folder, ModelFolder::At(path));
  if (publication.tables.empty() && deleted.empty()) {
    return InvalidArgument("the delta changes nothing; name a table");
  }
  RETURN_IF_ERROR(CheckMetadata(publication.metadata));
  ASSIGN_OR_RETURN(Manifest seen, ReadNewest(path));
  RETURN_IF_ERROR(CheckBase(seen, publication.base));

  std::unique_ptr<Draft> draft;
  if (!publication.checks.dry_run) {
    ASSIGN_OR_RETURN(draft, Draft::Begin(folder));
  }
  std::map<std::string, Change> changes;
  for (const auto& [name, data] : publication.tables) {
    ASSIGN_OR_RETURN(const StoredTable* table, FindTable(seen, name));
    changes[name].done.table = table->info;
    RETURN_IF_ERROR(
        WriteChanged(draft.get(), data, publication, changes[name]));
  }
  for (const auto& [name, keys] : deleted) {
    ASSIGN_OR_RETURN(const StoredTable* table, FindTable(seen, name));
    changes[name].done.table = table->info;
    RETURN_IF_ERROR(
        InTable(WriteDeleted(draft.get(), keys, changes[name]), name));
  }

  Published published;
  const auto compose = [&]() -> absl::StatusOr<Manifest> {
    ASSIGN_OR_RETURN(Manifest parent, ReadNewest(path));
    RETURN_IF_ERROR(CheckBase(parent, publication.base));
    Checks checks(folder, parent, publication.checks);
    for (auto& [name, change] : changes) {
      ASSIGN_OR_RETURN(StoredTable* const table, FindTable(parent, name));
      RETURN_IF_ERROR(
          InTable(Attach(folder, draft.get(), checks, change, *table), name));
      published.tables.push_back(change.done);
    }
    published.findings = checks.findings();
    Manifest manifest = {.kind = VersionKind::kDelta,
                         .metadata = publication.metadata,
                         .tables = std::move(parent.tables)};
    manifest.metadata.merge(parent.metadata);
    return manifest;
  };
  RETURN_IF_ERROR(
      CommitIfChecked(draft.get(), compose, publication.checks, published));
  return published;
}

}  // namespace rowcall
