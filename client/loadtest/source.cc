#include "client/loadtest/source.h"

#include <utility>

#include "client/loadtest/traffic.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/repository/fold.h"
#include "core/repository/model_folder.h"
#include "core/repository/publish.h"
#include "flags/program.h"
#include "flags/table_flags.h"

namespace rowcall::loadtest {
namespace {

std::string Kind(const TableInfo& table) {
  const std::string_view keys = table.key_type == KeyType::kDense ? "no"
                                : table.key_type == KeyType::kString
                                    ? "string"
                                    : "integer";
  return fmt::format("{} rows of shape {} with {} keys",
                     Name(StoredType::Of(table)), FormatShape(table.row_shape),
                     keys);
}

absl::StatusOr<ExpectedTables> FromFiles(const flags::TableFlags& flags,
                                         Source& source) {
  ASSIGN_OR_RETURN(auto files, flags::ReadTables(flags));
  ExpectedTables tables;
  for (auto& [name, data] : files) {
    if (data.keys.type != KeyType::kDense) source.keys[name] = data.keys;
    ASSIGN_OR_RETURN(tables[name], TableFromFiles(name, std::move(data)));
  }
  return tables;
}

absl::Status ReadLoneKeys(const flags::TableFlags& flags,
                          const ModelInfo& model, Source& source) {
  for (const std::string& flag : flags.keys) {
    const size_t equals = flag.find('=');
    if (equals == std::string::npos) {
      return flags::UsageError("--keys {} is not NAME=FILE", Quote(flag));
    }
    ASSIGN_OR_RETURN(const TableInfo table,
                     FindTable(model, flag.substr(0, equals)));
    ASSIGN_OR_RETURN(source.keys[table.name],
                     flags::ReadKeys(flag.substr(equals + 1)));
  }
  return absl::OkStatus();
}

absl::StatusOr<Keys> PublishedKeys(const ModelPath& path, uint64_t version,
                                   const std::string& name) {
  ASSIGN_OR_RETURN(const ModelFolder folder, ModelFolder::At(path));
  ASSIGN_OR_RETURN(const Manifest manifest, folder.ReadManifest(version));
  const StoredTable& table = manifest.tables.at(name);
  ASSIGN_OR_RETURN(const Chain chain,
                   folder.ReadChain(table.info, table.layer));
  ASSIGN_OR_RETURN(const RowSource rows, Fold(folder, table.info, chain));
  return rows.keys;
}

// The repository has passed CheckCovers().
absl::Status AddPublishedKeys(const Options& options, const ModelInfo& model,
                              Source& source) {
  for (const std::string& name : options.workload.Tables()) {
    ASSIGN_OR_RETURN(const TableInfo table, FindTable(model, name));
    if (table.key_type == KeyType::kDense || source.keys.contains(name))
      continue;
    ASSIGN_OR_RETURN(
        source.keys[name],
        PublishedKeys({options.repository, model.name}, model.version, name));
  }
  return absl::OkStatus();
}

absl::StatusOr<ExpectedTables> FromSeed(const Options& options,
                                        const ModelInfo& model,
                                        Source& source) {
  ExpectedTables tables;
  uint64_t seed = options.verify_seed;
  for (const std::string& name : options.workload.Tables()) {
    ASSIGN_OR_RETURN(const TableInfo table, FindTable(model, name));
    const bool dense = table.key_type == KeyType::kDense;
    if (!dense && !source.keys.contains(name)) {
      return InvalidArgument(
          "table {} is keyed; to verify it, give its keys with --keys "
          "NAME=FILE",
          Quote(name));
    }
    if (options.verify_init == Init::kNormal && !IsFloating(table.dtype)) {
      return InvalidArgument("table {} is {}, so its rows cannot be normal",
                             Quote(name), Name(table.dtype));
    }
    tables[name] = TableFromSeed(table, dense ? Keys() : source.keys[name],
                                 options.verify_init, seed++);
  }
  return tables;
}

absl::Status CheckCovers(ExpectedRows& expected, const Workload& workload,
                         const ModelInfo& model) {
  ASSIGN_OR_RETURN(const auto tables, expected.At(model.version));
  for (const std::string& name : workload.Tables()) {
    ASSIGN_OR_RETURN(const TableInfo served, FindTable(model, name));
    const auto table = tables->find(name);
    if (table == tables->end()) {
      return InvalidArgument(
          "the source has no table {} to verify replies against", Quote(name));
    }
    if (Kind(served) != Kind(table->second->info())) {
      return FailedPrecondition(
          "table {} is served as {}, but the source has {}; give the source "
          "that the servers were given",
          Quote(name), Kind(served), Kind(table->second->info()));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Source> OpenSource(const Options& options,
                                  const ModelInfo& model) {
  Source source;
  if (!options.tables.tables.empty()) {
    ASSIGN_OR_RETURN(ExpectedTables tables, FromFiles(options.tables, source));
    source.expected = ExpectedRows::Fixed(std::move(tables));
  } else {
    RETURN_IF_ERROR(ReadLoneKeys(options.tables, model, source));
    if (!options.verify) return source;
    if (!options.repository.empty()) {
      source.expected =
          ExpectedRows::Published({options.repository, model.name});
    } else {
      ASSIGN_OR_RETURN(ExpectedTables tables, FromSeed(options, model, source));
      source.expected = ExpectedRows::Fixed(std::move(tables));
    }
  }
  RETURN_IF_ERROR(CheckCovers(*source.expected, options.workload, model));
  if (!options.repository.empty()) {
    RETURN_IF_ERROR(AddPublishedKeys(options, model, source));
  }
  return source;
}

}  // namespace rowcall::loadtest
