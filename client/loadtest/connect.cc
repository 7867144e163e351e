#include "client/loadtest/connect.h"

#include <algorithm>
#include <set>
#include <thread>
#include <utility>

#include "absl/time/clock.h"
#include "client/grpc_client/grpc_client.h"
#include "client/router/cluster_router.h"
#include "core/base/status.h"
#include "net/transport/transport.h"

namespace rowcall::loadtest {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(20);

absl::StatusOr<Connection> Describe(std::unique_ptr<Client> client, Api api) {
  ASSIGN_OR_RETURN(Description cluster, client->Describe());
  return Connection{std::move(client), api, std::move(cluster)};
}

absl::StatusOr<Connection> TryPublic(const Router::Options& options) {
  const auto cores = static_cast<int>(std::thread::hardware_concurrency());
  ASSIGN_OR_RETURN(
      auto client,
      GrpcClient::Create({.targets = options.targets,
                          .credentials = options.credentials,
                          .describe_timeout = options.connect_timeout,
                          .threads = std::clamp(cores / 2, 1, 8)}));
  return Describe(std::move(client), Api::kPublic);
}

// Whether the targets answer for shards that they do not hold themselves.
bool StandsForMore(const Description& cluster, const ClusterRouter& router,
                   size_t targets) {
  std::set<int> served;
  for (const ServerInfo& server : cluster.servers) {
    if (server.shard >= 0 && server.problem.empty())
      served.insert(server.shard);
  }
  if (cluster.models.empty() || std::ssize(served) < cluster.shards) {
    return false;
  }
  std::set<int> held;
  for (const auto& report : router.PeerReports()) {
    if (report->placement) held.insert(report->placement->shard);
  }
  return held.empty() || std::max(held.size(), targets) < served.size();
}

absl::StatusOr<Connection> ConnectPublic(const Router::Options& options) {
  const absl::Time deadline = absl::Now() + options.connect_timeout;
  for (;;) {
    absl::StatusOr<Connection> connection = TryPublic(options);
    const bool starting = connection.ok()
                              ? connection->cluster.models.empty()
                              : absl::IsUnavailable(connection.status());
    if (!starting || absl::Now() > deadline) return connection;
    absl::SleepFor(kPollInterval);
  }
}

absl::StatusOr<Connection> ConnectEither(const Router::Options& options,
                                         RouterObserver& observer) {
  const absl::Time deadline = absl::Now() + options.connect_timeout;
  ASSIGN_OR_RETURN(auto router,
                   ClusterRouter::Start(options, {.observer = &observer}));
  for (;; absl::SleepFor(kPollInterval)) {
    const bool tried = router->HasTriedAllTargets();
    const bool late = absl::Now() > deadline;
    absl::Status status = router->CheckCluster();
    if (status.ok() && (tried || late)) {
      return Describe(std::move(router), Api::kRouter);
    }
    if (tried) {
      absl::StatusOr<Connection> other = TryPublic(options);
      if (other.ok() &&
          StandsForMore(other->cluster, *router, options.targets.size())) {
        return other;
      }
      if (absl::IsUnauthenticated(other.status())) return other;
    }
    if (late) return status;
  }
}

}  // namespace

absl::StatusOr<Connection> Connect(const Router::Options& options, Api api,
                                   RouterObserver& observer) {
  if (api == Api::kPublic) return ConnectPublic(options);
  if (api == Api::kAuto) return ConnectEither(options, observer);
  ASSIGN_OR_RETURN(auto router,
                   ClusterRouter::Connect(options, {.observer = &observer}));
  return Describe(std::move(router), Api::kRouter);
}

std::string TransportInUse(const Connection& connection) {
  if (connection.api == Api::kPublic) return std::string(kGrpcName);
  std::set<std::string> names;
  for (const ServerInfo& server :
       connection.client->Describe().value_or(Description()).servers) {
    if (!server.transport.empty()) names.insert(server.transport);
  }
  if (names.size() == 1) return *names.begin();
  return names.empty() ? "none" : "mixed";
}

}  // namespace rowcall::loadtest
