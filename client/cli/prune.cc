// rowcall prune: deletes old versions.

#include "core/repository/prune.h"

#include "client/cli/commands.h"
#include "client/cli/repository_flags.h"
#include "client/grpc_client/grpc_client.h"
#include "core/base/text.h"
#include "flags/program.h"
#include "flags/shared_flags.h"
#include "fmt/ranges.h"

namespace rowcall::cli {
namespace {

absl::StatusOr<std::set<uint64_t>> AskVersionsInUse(
    const GrpcClient::Options& options, const std::string& model) {
  ASSIGN_OR_RETURN(const auto client, GrpcClient::Create(options));
  const absl::StatusOr<Description> cluster = client->Describe();
  RETURN_IF_ERROR(Annotate(cluster.status(), "nothing was pruned"));
  std::set<uint64_t> in_use;
  for (const ModelInfo& served : cluster->models) {
    if (served.name == model) in_use.insert(served.version);
  }
  for (const ServerInfo& server : cluster->servers) {
    for (const ModelStatus& status : server.models) {
      if (status.name != model) continue;
      in_use.insert({status.serving, status.next, status.loading});
      in_use.insert(status.held.begin(), status.held.end());
    }
  }
  return in_use;
}

// "1-3, 7".
std::string FormatRanges(const std::vector<uint64_t>& numbers) {
  std::string text;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() &&
           numbers[last + 1] == numbers[last] + 1) {
      ++last;
    }
    text += fmt::format("{}{}", first == 0 ? "" : ", ", numbers[first]);
    if (last > first) text += fmt::format("-{}", numbers[last]);
  }
  return text.empty() ? "none" : text;
}

}  // namespace

absl::Status RunPrune(flags::CommandLine& line) {
  RepositoryFlags given;
  int keep = 0;
  GrpcClient::Options cluster;
  AddRepositoryFlags(line, &given);
  line.Add("--keep", "N", flags::Integer(&keep, 1),
           "How many of the newest versions to keep, not counting deltas")
      .Required();
  line.Add("--target", "A,B,...", flags::Addresses(&cluster.targets),
           "Also keep what this cluster uses. Needed if its servers read a "
           "copy of DIR");
  flags::AddCredentialFlags(line, &cluster.credentials);
  RETURN_IF_ERROR(line.Parse());

  std::set<uint64_t> in_use;
  if (!cluster.targets.empty()) {
    ASSIGN_OR_RETURN(in_use, AskVersionsInUse(cluster, given.path.model));
  }
  ASSIGN_OR_RETURN(const Pruned pruned, Prune(given.path, keep, in_use));
  if (given.json) {
    flags::Print(fmt::format(
        R"({{"model":"{}","removed":[{}],"in_use":[{}],"bytes_freed":{}}})"
        "\n",
        given.path.model, fmt::join(pruned.removed, ","),
        fmt::join(pruned.in_use, ","), pruned.bytes_freed));
    return absl::OkStatus();
  }
  flags::Print(fmt::format("versions of model {} removed: {} ({} freed)\n",
                           given.path.model, FormatRanges(pruned.removed),
                           FormatBytes(pruned.bytes_freed)));
  if (!pruned.in_use.empty()) {
    flags::Print(fmt::format("kept because they are in use: {}\n",
                             FormatRanges(pruned.in_use)));
  }
  return absl::OkStatus();
}

}  // namespace rowcall::cli
