// rowcall export: one table of a stored version, as ordinary files.

#include "core/repository/export.h"

#include <filesystem>

#include "client/cli/commands.h"
#include "client/cli/progress_meter.h"
#include "client/cli/repository_flags.h"
#include "core/base/text.h"
#include "core/repository/publish.h"
#include "core/repository/stored_version.h"
#include "flags/json_ids.h"
#include "flags/program.h"

namespace rowcall::cli {
namespace {

absl::Status CheckNames(const ExportFiles& files) {
  if (!files.rows.ends_with(".npy") && !files.rows.ends_with(".safetensors")) {
    return flags::UsageError("{} must end in .npy or .safetensors",
                             Quote(files.rows));
  }
  if (files.keys.empty()) return absl::OkStatus();
  if (!files.keys.ends_with(".npy") && !files.keys.ends_with(".txt")) {
    return flags::UsageError("--keys {} must end in .npy or .txt",
                             Quote(files.keys));
  }
  const auto resolved = [](const std::string& path) {
    std::error_code ignored;
    return std::filesystem::weakly_canonical(
        std::filesystem::absolute(path, ignored), ignored);
  };
  if (resolved(files.rows) != resolved(files.keys)) return absl::OkStatus();
  return flags::UsageError("the rows and the keys need a file each");
}

absl::Status CheckKeysHaveAPlace(const TableInfo& table,
                                 const ExportFiles& files) {
  const bool dense = table.key_type == KeyType::kDense;
  if (dense && !files.keys.empty()) {
    return InvalidArgument(
        "table {} is dense, so its ids are the row numbers; leave out --keys",
        Quote(table.name));
  }
  if (!dense && files.keys.empty() && files.rows.ends_with(".npy")) {
    return InvalidArgument(
        "table {} has keys, which a .npy file of its rows would lose; add "
        "--keys FILE, or use .safetensors",
        Quote(table.name));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RunExport(flags::CommandLine& line) {
  RepositoryFlags repository;
  std::string name;
  ExportFiles files;
  uint64_t number = 0;
  AddRepositoryFlags(line, &repository);
  line.Add("TABLE", flags::Text(&name), "The table to write");
  line.Add("FILE", flags::Text(&files.rows),
           "The .npy or .safetensors file to write or replace");
  line.Add("--keys", "FILE", flags::Text(&files.keys),
           "Write the keys to this .npy or .txt file, and not with the rows");
  line.Add("--version", "N", flags::Integer(&number, 1),
           "Read this version, and not the newest");
  RETURN_IF_ERROR(line.Parse());
  RETURN_IF_ERROR(CheckNames(files));

  ASSIGN_OR_RETURN(const StoredVersion version,
                   StoredVersion::Open(repository.path, number));
  ASSIGN_OR_RETURN(const StoredTable table, version.Find(name));
  RETURN_IF_ERROR(CheckKeysHaveAPlace(table.info, files));
  RETURN_IF_ERROR(
      Export(version.folder, table, files, ProgressMeter().callback()));

  const TableInfo& info = table.info;
  flags::Print(
      repository.json
          ? flags::JsonLine({{"model", repository.path.model},
                             {"version", version.manifest.version},
                             {"table", name},
                             {"rows", info.rows}})
          : fmt::format("exported table {} of version {}: {} rows of {} {}\n",
                        name, version.manifest.version, info.rows,
                        Name(StoredType::Of(info)),
                        FormatShape(info.row_shape)));
  return absl::OkStatus();
}

}  // namespace rowcall::cli
