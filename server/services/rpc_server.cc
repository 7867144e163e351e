#include "server/services/rpc_server.h"

#include <algorithm>
#include <limits>
#include <list>
#include <optional>
#include <utility>

#include "core/base/status.h"
#include "grpcpp/grpcpp.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "server/connections/listener.h"
#include "server/heap.h"
#include "server/services/authenticator.h"
#include "server/services/direct_loop.h"
#include "server/services/rpc_handler.h"

namespace rowcall {
namespace {

constexpr std::chrono::seconds kTimeToFinishCalls(3);

bool IsDebiansGrpc() { return grpc::Version().starts_with("1.51."); }

int Milliseconds(absl::Duration duration) {
  return static_cast<int>(absl::ToInt64Milliseconds(
      std::clamp(duration, absl::Seconds(1), absl::Hours(24))));
}

// One address, with a gRPC server and threads of its own.
class Port {
 public:
  Port(ServiceContext& context, bool health_only)
      : context_(context),
        connections_(
            {.max_request_bytes = context.options.max_request_bytes,
             .max_bytes_in_flight = context.options.max_bytes_in_flight,
             .tls = !health_only &&
                    !context.options.security.tls_cert_file.empty(),
             .patience = std::chrono::milliseconds(
                 Milliseconds(context.options.write_timeout)),
             .share = health_only ? 0.125 : 1},
            context.memory),
        source_{context, connections_, health_only} {}

  absl::Status Start(ListeningSockets listening) {
    grpc::ServerBuilder builder;
    Configure(builder);
    builder.RegisterAsyncGenericService(&source_.service);
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        source_.health_only ? grpc::InsecureServerCredentials()
                            : context_.authenticator.credentials());
    for (int i = 0; i < (source_.health_only ? 1 : context_.options.threads);
         ++i) {
      loops_.emplace_back(builder.AddCompletionQueue());
    }
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return Internal("gRPC's server did not start");

    // With several waiting, a burst of calls is taken without a pause.
    constexpr int kWaitingRpcs = 16;
    for (int i = 0; i < kWaitingRpcs; ++i) {
      for (EventLoop& loop : loops_) ListenForRpc(source_, loop);
    }
    for (EventLoop& loop : loops_) loop.Start();

    Listener::Options listener{
        .write_timeout =
            absl::Milliseconds(Milliseconds(context_.options.write_timeout)),
        .serve_grpc = std::bind_front(&Port::ServeGrpc, this),
        .after_inspection = std::bind_front(&Port::FitMemory, this)};
    if (!source_.health_only && context_.options.OffersDirect()) {
      for (int i = 0; i < context_.options.threads; ++i) {
        ASSIGN_OR_RETURN(Epoll epoll, Epoll::Create());
        direct_loops_.emplace_back(context_, connections_, std::move(epoll));
      }
      listener.serve_direct = std::bind_front(&Port::ServeDirect, this);
    }
    ASSIGN_OR_RETURN(Epoll epoll, Epoll::Create());
    listener_.emplace(std::move(listening), connections_, std::move(epoll),
                      std::move(listener));
    return absl::OkStatus();
  }

  void Stop(std::chrono::system_clock::time_point deadline) {
    listener_.reset();
    for (DirectLoop& loop : direct_loops_) {
      loop.Stop(Clock::now() + (deadline - std::chrono::system_clock::now()));
    }
    if (server_) server_->Shutdown(deadline);
    for (EventLoop& loop : loops_) loop.Join();
    for (DirectLoop& loop : direct_loops_) loop.Join();
  }

  void Nudge() {
    for (EventLoop& loop : loops_) loop.Nudge();
    for (DirectLoop& loop : direct_loops_) loop.Nudge();
  }

 private:
  void Configure(grpc::ServerBuilder& builder) {
    const ServerOptions& options = context_.options;
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    // Inbound does both. gRPC would inflate without a bound, and check the size
    // only once it has all of a message.
    builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
    builder.SetMaxReceiveMessageSize(std::numeric_limits<int>::max());
    // Above the bound on calls, so that callers are refused rather than queued.
    builder.AddChannelArgument(
        GRPC_ARG_MAX_CONCURRENT_STREAMS,
        static_cast<int>(
            source_.health_only
                ? 128
                : 1024 +
                      std::min<int64_t>(options.max_calls_in_flight, 1 << 30)));
    // A connection keeps its buffer between reads. A tiny one splits messages,
    // and each split costs a window update.
    builder.AddChannelArgument(GRPC_ARG_TCP_MIN_READ_CHUNK_SIZE, 8 << 10);
    builder.AddChannelArgument(GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE, 256 << 10);
    FitMemory();
    // Later releases turn new calls away long before their quota is full.
    if (IsDebiansGrpc()) builder.SetResourceQuota(quota_);

    // Drop the connections of callers that have vanished, and let callers ping
    // as often as is sensible: by default gRPC hangs up on them for it.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS,
                               Milliseconds(options.write_timeout));
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(
        GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 500);
    if (!source_.health_only &&
        options.max_connection_age > absl::ZeroDuration()) {
      builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                                 Milliseconds(options.max_connection_age));
    }
  }

  // A router opens its streams together, so they go to different loops.
  void ServeDirect(Descriptor connected) {
    std::ranges::min_element(direct_loops_, {}, &DirectLoop::load)
        ->Serve(std::move(connected));
  }

  void ServeGrpc(int listening, int connected) {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters
        connection{.listener_fd = listening, .fd = connected};
    acceptor_->HandleNewConnection(&connection);
  }

  // gRPC's quota is the last resort, for bytes that Connections cannot see:
  // those sent on a stream that is not being read. It resets streams at random,
  // so it is set above what Connections lets arrive.
  void FitMemory() {
    constexpr int64_t kSlack = int64_t{32} << 20;
    const MemoryBudget& memory = context_.memory;
    const int64_t quota =
        kSlack + memory.capacity() / 8 * (source_.health_only ? 1 : 7);
    if (std::exchange(quota_bytes_, quota) != quota) quota_.Resize(quota);
    // What was freed may not fit the next allocation, and still counts.
    const int64_t spare = SpareHeapBytes();
    ReleaseSpareHeap(
        std::min(spare, spare - (memory.capacity() - memory.used()) / 4));
  }

  ServiceContext& context_;
  Connections connections_;
  RpcSource source_;
  grpc::ResourceQuota quota_;
  int64_t quota_bytes_ = 0;
  std::list<EventLoop> loops_;
  std::list<DirectLoop> direct_loops_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;
  std::optional<Listener> listener_;
};

// The RpcServer: the main port, and the health port if there is one.
class GrpcServer final : public RpcServer {
 public:
  explicit GrpcServer(const Dependencies& dependencies)
      : context_(dependencies) {}

  ~GrpcServer() override {
    // Streams end once their calls are answered. Shutdown would wait for them.
    context_.closing = true;
    Nudge();
    const auto deadline = std::chrono::system_clock::now() + kTimeToFinishCalls;
    for (Port& port : ports_) port.Stop(deadline);
  }

  absl::Status Start() {
    ASSIGN_OR_RETURN(ListeningSockets main, Listen(context_.options.listen));
    port_ = main.port;
    only_loopback_ = main.only_loopback;
    RETURN_IF_ERROR(
        ports_.emplace_back(context_, false).Start(std::move(main)));
    if (const std::string& address = context_.options.health_listen;
        !address.empty()) {
      ASSIGN_OR_RETURN(ListeningSockets health, Listen(address));
      RETURN_IF_ERROR(
          ports_.emplace_back(context_, true).Start(std::move(health)));
    }
    subscription_ = context_.catalog.Subscribe([this] { Nudge(); });
    return absl::OkStatus();
  }

  int port() const override { return port_; }
  bool only_loopback() const override { return only_loopback_; }

  void SetReady(bool ready) override {
    context_.ready = ready;
    Nudge();
  }

 private:
  void Nudge() {
    for (Port& port : ports_) port.Nudge();
  }

  ServiceContext context_;
  std::list<Port> ports_;
  std::shared_ptr<void> subscription_;
  int port_ = 0;
  bool only_loopback_ = true;
};

}  // namespace

// Debian 12's gRPC otherwise ignores the limit on a read buffer. Each
// connection that has brought a large message then keeps tens of MiB that
// nothing counts.
void RpcServer::ConfigureGrpc() {
  if (IsDebiansGrpc()) {
    setenv("GRPC_EXPERIMENTS", "-tcp_read_chunks", /*overwrite=*/0);
  }
}

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(
    const Dependencies& dependencies) {
  auto rpc_server = std::make_unique<GrpcServer>(dependencies);
  RETURN_IF_ERROR(rpc_server->Start());
  return rpc_server;
}

}  // namespace rowcall
