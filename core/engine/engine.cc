#include "rowcall/engine.h"

#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/engine/load_models.h"
#include "core/engine/local_engine.h"
#include "core/engine/location.h"
#include "core/formats/source.h"

namespace rowcall {
namespace {

absl::StatusOr<std::unique_ptr<Engine>> FromTables(
    const std::map<std::string, TableData>& tables, const Limits& limits) {
  if (tables.empty()) return InvalidArgument("an engine needs a table");
  ASSIGN_OR_RETURN(auto snapshot, LoadSnapshot(tables, Placement()));
  return MakeEngine({std::move(snapshot)}, limits);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> Engine::FromTensors(
    const std::map<std::string, Tensor>& tables, const Limits& limits) {
  std::map<std::string, TableData> data;
  for (const auto& [name, tensor] : tables) data[name].parts = {tensor};
  return FromTables(data, limits);
}

absl::StatusOr<std::unique_ptr<Engine>> Engine::FromFiles(
    const std::map<std::string, std::string>& tables, const Limits& limits) {
  TableSources sources;
  for (const auto& [name, location] : tables) {
    const std::string table = "table " + Quote(name);
    if (name.find('=') != std::string::npos) {
      return InvalidArgument("{}: a name cannot have '='", table);
    }
    if (name.empty() || location.empty()) {
      return InvalidArgument("{}: it needs both a name and a file", table);
    }
    ASSIGN_OR_RETURN(sources[name].parts,
                     Annotated(ParseParts(location), table));
  }
  ASSIGN_OR_RETURN(const auto data, ReadTables(sources));
  ASSIGN_OR_RETURN(auto engine, FromTables(data, limits));
  RETURN_IF_ERROR(CheckUnchanged(data));
  return engine;
}

absl::StatusOr<std::unique_ptr<Engine>> Engine::FromRepository(
    const std::string& directory, const Limits& limits) {
  ASSIGN_OR_RETURN(auto snapshots, LoadModels(directory));
  return MakeEngine(std::move(snapshots), limits);
}

}  // namespace rowcall
