#include "client/cli/client_flags.h"

#include "core/engine/load_models.h"
#include "core/engine/local_engine.h"
#include "core/table/snapshot.h"
#include "flags/program.h"
#include "flags/shared_flags.h"

namespace rowcall::cli {

ClientFlags::ClientFlags(flags::CommandLine& line) : line_(line) {
  flags::AddTargetFlags(line, &remote_.targets, &remote_.credentials);
  line.Group("Cluster");
  line.Add("--timeout", "DURATION", flags::Duration(&remote_.describe_timeout),
           "How long to wait for the answer");
  flags::AddSourceFlags(line, &tables_, &repository_);
  flags::AddLimitFlags(line, &limits_);
}

absl::StatusOr<std::unique_ptr<Client>> ClientFlags::Open(
    const std::string& model, uint64_t version) const {
  RETURN_IF_ERROR(flags::CheckSource(tables_, repository_));
  if (!line_.Has("--table") && !line_.Has("--repository")) {
    if (line_.Has("--max-ids") || line_.Has("--max-reply-bytes")) {
      return flags::UsageError(
          "--max-ids and --max-reply-bytes need --table or --repository; a "
          "cluster's limits are set on its servers");
    }
    return GrpcClient::Create(remote_);
  }
  if (line_.Has("--target")) {
    return flags::UsageError(
        "give --target to ask a cluster, or --table or --repository to read "
        "files, not both");
  }
  if (tables_.tables.empty()) {
    ASSIGN_OR_RETURN(auto models, LoadModels(repository_, model, version));
    return MakeEngine(std::move(models), limits_);
  }
  ASSIGN_OR_RETURN(const auto tables, flags::ReadTables(tables_));
  ASSIGN_OR_RETURN(auto snapshot, LoadSnapshot(tables, Placement()));
  RETURN_IF_ERROR(CheckUnchanged(tables));
  return MakeEngine({std::move(snapshot)}, limits_);
}

absl::StatusOr<Reply> ClientFlags::Lookup(Request& request) const {
  request.timeout = remote_.describe_timeout;
  ASSIGN_OR_RETURN(const auto client, Open(request.model, request.version));
  return client->Lookup(request);
}

}  // namespace rowcall::cli
