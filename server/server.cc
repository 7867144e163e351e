#include "server/server.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "flags/program.h"
#include "server/connections/sockets.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

std::string Role(const ServerOptions& options) {
  if (IsGateway(options)) return "a gateway";
  return fmt::format("shard {}/{}", options.placement.shard,
                     options.placement.layout.shards);
}

}  // namespace

Server::Server(ServerFlags flags)
    : flags_(std::move(flags)),
      memory_(std::make_shared<MemoryBudget>(flags_.resources.memory_bytes -
                                             kProcessBytes)),
      catalog_(IsGateway(options_) ? std::nullopt
                                   : std::optional(options_.placement)),
      metrics_(Metrics::Create(!options_.metrics_listen.empty())) {
  if (options_.hot_ids && !IsGateway(options_)) {
    usage_.emplace(catalog_, Clock::now());
  }
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(ServerFlags flags) {
  std::unique_ptr<Server> server(new Server(std::move(flags)));
  ASSIGN_OR_RETURN(server->authenticator_,
                   Authenticator::Create(server->options_.security));
  RETURN_IF_ERROR(server->OpenDisk());
  RETURN_IF_ERROR(server->StartRouter());
  RETURN_IF_ERROR(server->StartListening());
  if (server->versions_) {
    const ClusterRouter* router = server->router_.get();
    server->versions_->Start(
        {.reports = [router] { return router->PeerReports(); },
         .all_tried = [router] { return router->HasTriedAllTargets(); }});
  }
  return server;
}

Server::~Server() {
  if (versions_) versions_->Stop();
  rpc_server_.reset();
}

void Server::WarnIfExposed() const {
  if (rpc_server_->only_loopback()) return;
  const SecurityOptions& security = options_.security;
  if (security.token_file.empty() && !security.require_client_cert) {
    spdlog::warn(
        "anyone who can reach {} can read every table; see --token-file and "
        "--require-client-cert",
        options_.listen);
  } else if (security.tls_cert_file.empty()) {
    spdlog::warn("tokens and rows cross the network in clear; see --tls-cert");
  }
}

// A mistyped name would leave its table where it was not meant to be.
void Server::WarnOfUnknownTables() const {
  const std::shared_ptr<const Report> report = catalog_.report();
  std::map<std::string, bool> unknown = options_.disk.by_name;
  for (const auto& model : report->versions) {
    for (const TableInfo& table : model->tables) unknown.erase(table.name);
  }
  for (const auto& [name, on_disk] : unknown) {
    spdlog::warn("--storage names the table {}, which no model has yet",
                 Quote(name));
  }
}

absl::Status Server::OpenDisk() {
  if (!options_.disk.any()) {
    if (!options_.disk.directory.empty() && !IsGateway(options_)) {
      spdlog::warn("--storage-dir is not used without --storage disk");
    }
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(disk_,
                   Annotated(Disk::Open(options_.disk), "--storage-dir"));
  memory_->SetTableBytes(options_.disk.cache_bytes);
  disk_reader_ = std::make_unique<DiskReader>(
      DiskReader::ChooseQueues(*disk_, options_.threads), *memory_,
      options_.max_bytes_in_flight,
      std::bind_front(&Metrics::OnDiskRead, metrics_.get()));
  spdlog::info("tables on disk go to {}, with a cache of {}",
               Quote(options_.disk.directory),
               FormatBytes(options_.disk.cache_bytes));
  return absl::OkStatus();
}

absl::Status Server::StartRouter() {
  ASSIGN_OR_RETURN(dialer_, Dialer::Create(options_.PeerCredentials()));
  Router::Options routing{.targets = options_.peers,
                          .credentials = options_.PeerCredentials(),
                          .limits = options_.limits,
                          // Its own default does not know of a CPU quota.
                          .streams = std::clamp(options_.threads / 2, 1, 8),
                          .max_calls_in_flight = options_.max_calls_in_flight,
                          .transport = options_.transport};
  ClusterRouter::Extras extras{
      .local = IsGateway(options_) ? nullptr : &catalog_,
      .local_address = options_.listen,
      .cores = &spare_cores_,
      .disk = disk_reader_.get(),
      .scans = &scans_,
      .observer = metrics_.get(),
      .samples_ids = options_.hot_ids,
      .sampler = usage_ ? &usage_->sampler() : nullptr};
  if (!options_.repository.empty()) {
    versions_ =
        VersionManager::Create(options_.repository, options_.placement,
                               options_.versions, catalog_, memory_, disk_);
    extras.on_reports = [this] { versions_->Wake(); };
  }
  ASSIGN_OR_RETURN(router_,
                   ClusterRouter::Start(std::move(routing), std::move(extras)));
  return absl::OkStatus();
}

absl::Status Server::StartListening() {
  // The metrics server would keep the system's reason to itself.
  if (!options_.metrics_listen.empty()) {
    RETURN_IF_ERROR(Listen(options_.metrics_listen).status());
  }
  ASSIGN_OR_RETURN(exporter_,
                   metrics_->Export({.flags = flags_,
                                     .catalog = catalog_,
                                     .router = *router_,
                                     .authenticator = *authenticator_,
                                     .memory = *memory_,
                                     .disk = disk_.get(),
                                     .ready = ready_}));
  ASSIGN_OR_RETURN(rpc_server_,
                   RpcServer::Start({.options = options_,
                                     .catalog = catalog_,
                                     .router = *router_,
                                     .authenticator = *authenticator_,
                                     .dialer = dialer_,
                                     .memory = *memory_,
                                     .observer = *metrics_,
                                     .cores = &spare_cores_,
                                     .usage = usage_ ? &*usage_ : nullptr,
                                     .disk = disk_reader_.get(),
                                     .scans = &scans_}));
  WarnIfExposed();

  const int64_t limit = options_.versions.memory_limit;
  spdlog::info(
      "rowcall-server {} is listening on {} as {}; threads: {}, memory limit: "
      "{}",
      flags::Release(), options_.listen, Role(options_), options_.threads,
      limit == 0 ? "none" : FormatBytes(limit));
  return absl::OkStatus();
}

absl::Status Server::Readiness() const {
  const std::shared_ptr<const Report> report = catalog_.report();
  if (report->draining) return Unavailable("draining");
  if (IsGateway(options_)) {
    // If losing one shard took every gateway out of its load balancer, the
    // requests that do not need that shard would fail too.
    if (ready_ && !router_->PeerReports().empty()) return absl::OkStatus();
    return router_->CheckCluster();
  }
  if (!report->ready) return Unavailable("it lacks a version being served");
  // Peers may be down, but a lookup must not fail for want of having tried.
  if (!ready_ && !router_->HasTriedAllTargets()) {
    return Unavailable("looking for peers");
  }
  return absl::OkStatus();
}

void Server::Tick() {
  UpdateReadiness();
  if (usage_) usage_->Tick(Clock::now());
}

void Server::UpdateReadiness() {
  const absl::Status status = Readiness();
  if (ready_.exchange(status.ok()) == status.ok()) return;
  rpc_server_->SetReady(status.ok());
  if (status.ok()) {
    WarnOfUnknownTables();
    spdlog::info("ready");
  } else {
    spdlog::info("not ready: {}", Message(status));
  }
}

void Server::StartDraining() {
  catalog_.StartDraining();
  UpdateReadiness();
}

}  // namespace rowcall
