#include "server/server.h"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <utility>

#include "client/flags/program.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "server/address.h"
#include "server/reflection.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

constexpr std::chrono::seconds kTimeToFinishCalls(3);

absl::StatusOr<std::unique_ptr<grpc::Server>> Listen(
    grpc::ServerBuilder& builder, const std::string& address,
    const std::shared_ptr<grpc::ServerCredentials>& credentials) {
  // Or a second server would silently take half of the first's connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  // Drop the connections of callers that have vanished, and let callers ping
  // as often as is sensible: by default gRPC hangs up on them for it.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(
      GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 500);
  builder.AddListeningPort(address, credentials);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) return Unavailable("cannot listen on {}", address);
  return server;
}

std::string Role(const ServerOptions& options) {
  if (IsGateway(options)) return "a gateway";
  return fmt::format("shard {}/{}", options.placement.shard,
                     options.placement.layout.shards);
}

}  // namespace

Server::Server(ServerFlags flags)
    : flags_(std::move(flags)),
      catalog_(IsGateway(options_) ? std::nullopt
                                   : std::optional(options_.placement)),
      metrics_(Metrics::Create(!options_.metrics_listen.empty())) {}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(ServerFlags flags) {
  std::unique_ptr<Server> server(new Server(std::move(flags)));
  RETURN_IF_ERROR(server->CheckAddresses());
  ASSIGN_OR_RETURN(server->gate_, Gate::Create(server->options_.security));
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
  health_->EndWatches();
  const auto deadline = std::chrono::system_clock::now() + kTimeToFinishCalls;
  if (server_) {
    frontend_->CloseStreams();
    server_->Shutdown(deadline);
    frontend_->Stop();
  }
  if (health_server_) health_server_->Shutdown(deadline);
}

absl::Status Server::CheckAddresses() const {
  ASSIGN_OR_RETURN(const Reach reach, TryListening(options_.listen));
  for (const std::string& other :
       {options_.metrics_listen, flags_.health_listen}) {
    if (!other.empty()) RETURN_IF_ERROR(TryListening(other).status());
  }
  if (reach == Reach::kLoopback) return absl::OkStatus();

  const SecurityOptions& security = options_.security;
  if (security.token_file.empty() && !security.require_client_cert) {
    spdlog::warn(
        "anyone who can reach {} can read every table; see --token-file and "
        "--require-client-cert",
        options_.listen);
  } else if (security.tls_cert_file.empty()) {
    spdlog::warn("tokens and rows cross the network in clear; see --tls-cert");
  }
  return absl::OkStatus();
}

absl::Status Server::StartRouter() {
  Router::Options routing{.targets = options_.peers,
                          .limits = options_.limits,
                          // Its own default does not know of a CPU quota.
                          .streams = std::clamp(options_.threads / 2, 1, 8),
                          .max_calls_in_flight = options_.max_calls_in_flight,
                          .max_bytes_in_flight = options_.max_bytes_in_flight};
  if (!options_.peers.empty()) {
    const SecurityOptions& security = options_.security;
    routing.credentials = {.tls_ca_file = security.tls_ca_file,
                           .tls_cert_file = security.tls_cert_file,
                           .tls_key_file = security.tls_key_file,
                           .tls_server_name = security.tls_server_name,
                           .token_file = security.token_file};
  }
  ClusterRouter::Extras extras{
      .local = IsGateway(options_) ? nullptr : &catalog_,
      .local_address = options_.listen,
      .observer = metrics_.get()};
  if (!options_.repository.empty()) {
    versions_ = VersionManager::Create(options_.repository, options_.placement,
                                       options_.versions, catalog_);
    extras.on_reports = [this] { versions_->Wake(); };
  }
  ASSIGN_OR_RETURN(router_,
                   ClusterRouter::Start(std::move(routing), std::move(extras)));
  return absl::OkStatus();
}

absl::Status Server::StartListening() {
  ASSIGN_OR_RETURN(exporter_, metrics_->Export({.flags = flags_,
                                                .catalog = catalog_,
                                                .router = *router_,
                                                .gate = *gate_,
                                                .ready = ready_}));
  if (!flags_.health_listen.empty()) {
    grpc::ServerBuilder builder;
    health_->AddTo(builder);
    ASSIGN_OR_RETURN(health_server_, Listen(builder, flags_.health_listen,
                                            grpc::InsecureServerCredentials()));
  }

  grpc::ServerBuilder builder;
  health_->AddTo(builder);
  reflection_ = MakeReflectionService(*gate_);
  builder.RegisterService(reflection_.get());
  // This also sets TCP_USER_TIMEOUT. Cancelling a call cannot end a write that
  // is stuck on a full socket; only closing the connection frees its bytes.
  builder.AddChannelArgument(
      GRPC_ARG_KEEPALIVE_TIMEOUT_MS,
      static_cast<int>(absl::ToInt64Milliseconds(std::clamp(
          options_.write_timeout, absl::Seconds(1), absl::Hours(24)))));
  frontend_ = Frontend::Register(
      builder, {.options = options_,
                .catalog = catalog_,
                .router = *router_,
                .observer = *metrics_,
                .authorize = [this](const grpc::ServerContext& context) {
                  return gate_->Authorize(context);
                }});
  ASSIGN_OR_RETURN(server_,
                   Listen(builder, options_.listen, gate_->credentials()));
  frontend_->Start();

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

void Server::UpdateReadiness() {
  const absl::Status status = Readiness();
  if (ready_.exchange(status.ok()) == status.ok()) return;
  health_->SetReady(status.ok());
  if (status.ok()) {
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
