// grpc.health.v1.Health. "liveness" is serving for as long as the process
// answers; "" and the names of Rowcall's services follow readiness.
//
// gRPC's own implementation is not used because it would open a stranger's
// message unchecked, and starts threads that compete with the request threads.

#include <optional>
#include <string>
#include <utility>

#include "core/base/status.h"
#include "grpc/health/v1/health.pb.h"
#include "server/services/responder.h"

namespace rowcall {
namespace {

using Health = grpc::health::v1::HealthCheckResponse;

// Watches need no credentials, and last as long as their callers like.
constexpr int kMostWatches = 512;

Health::ServingStatus StatusOf(const std::string& service,
                               const ServiceContext& context) {
  if (service == "liveness") return Health::SERVING;
  if (service.empty() || service == "rowcall.v1.EmbeddingService" ||
      service == "rowcall.v1.ShardService") {
    return context.ready ? Health::SERVING : Health::NOT_SERVING;
  }
  return Health::SERVICE_UNKNOWN;
}

absl::StatusOr<std::string> ServiceAskedFor(Inbound& message) {
  // A probe is answered however full the server is. Its message is short.
  MemoryBudget unbounded;
  MemoryAccount account(unbounded);
  Reservation memory(account);
  grpc::health::v1::HealthCheckRequest request;
  RETURN_IF_ERROR(message.Parse(request, memory));
  return request.service();
}

codec::Message Encode(Health::ServingStatus status) {
  Health health;
  health.set_status(status);
  codec::Message message;
  message.Append(health);
  return message;
}

// Health/Check.
class Check final : public GrpcResponder {
 public:
  Check(ServiceContext& context, Rpc& rpc) : GrpcResponder(context, rpc) {}

  void OnMessage(std::unique_ptr<Inbound> message) override {
    const absl::StatusOr<std::string> service = ServiceAskedFor(*message);
    if (!service.ok()) return rpc_.Finish(service.status());
    const Health::ServingStatus status = StatusOf(*service, context_);
    if (status != Health::SERVICE_UNKNOWN) return rpc_.Finish(Encode(status));
    rpc_.Finish(
        NotFound(R"(no such service; ask for "" (readiness) or "liveness")"));
  }
};

// Health/Watch, which sends the status again whenever it changes.
class Watch final : public GrpcResponder {
 public:
  Watch(ServiceContext& context, Rpc& rpc) : GrpcResponder(context, rpc) {}

  ~Watch() override {
    if (service_) --context_.watches;
  }

  void OnMessage(std::unique_ptr<Inbound> message) override {
    if (service_)
      return rpc_.Finish(InvalidArgument("Watch takes one message"));
    absl::StatusOr<std::string> service = ServiceAskedFor(*message);
    if (!service.ok()) return rpc_.Finish(service.status());
    service_ = *std::move(service);
    if (++context_.watches > kMostWatches) {
      // Any other code would make a client's load balancer shun this server.
      return rpc_.Finish(
          absl::UnimplementedError("too many watches; use Check"));
    }
    rpc_.Read();  // Or whatever else the caller sent would pile up unseen.
    Tick();
  }

  void OnLastMessage() override {
    if (!service_) GrpcResponder::OnLastMessage();
  }

  void OnWritten() override { Tick(); }

  void Tick() override {
    if (!service_ || rpc_.writing()) return;
    const Health::ServingStatus status = StatusOf(*service_, context_);
    if (std::exchange(sent_, status) != status) {
      rpc_.Write(Encode(status));
    } else if (context_.closing || rpc_.stop().stop_requested()) {
      rpc_.Finish(Unavailable("the server is stopping"));
    }
  }

 private:
  std::optional<std::string> service_;
  std::optional<Health::ServingStatus> sent_;
};

}  // namespace

std::unique_ptr<Responder> RespondToHealthCheck(ServiceContext& context,
                                                Rpc& rpc) {
  return std::make_unique<Check>(context, rpc);
}

std::unique_ptr<Responder> RespondToHealthWatch(ServiceContext& context,
                                                Rpc& rpc) {
  return std::make_unique<Watch>(context, rpc);
}

}  // namespace rowcall
