#include <atomic>
#include <stop_token>
#include <utility>

#include "client/wire/convert.h"
#include "client/wire/count_fields.h"
#include "client/wire/message.h"
#include "client/wire/public_codec.h"
#include "core/base/status.h"
#include "core/lookup/plan.h"
#include "server/services/handlers.h"

namespace rowcall {
namespace {

// Planning a longer request would hold up the loop's other calls.
constexpr size_t kLargeRequestBytes = size_t{256} << 10;

// What Lookup and Describe have in common: one message each way, and a caller
// who may not take the reply.
class UnaryHandler : public Handler {
 public:
  UnaryHandler(ServiceContext& context, EventLoop& loop)
      : context_(context), loop_(loop) {}

  void Tick(Clock::time_point now) final {
    if (now > write_deadline_.load()) rpc_.TryCancel();
  }

 protected:
  // Answers the RPC, now or later and on any thread, through Finish().
  virtual void Serve() = 0;

  void* Arrival() {
    rpc_.AsyncNotifyWhenDone(&ended_);
    return Begin(arrived_);
  }

  absl::Status Admit() {
    RETURN_IF_ERROR(context_.authorize(rpc_));
    ASSIGN_OR_RETURN(slot_, Shed(context_.public_admission.TakeCall()));
    return Reserve(incoming_.Length());
  }

  // The handler may be gone when this returns.
  void Finish(absl::StatusOr<wire::Message> reply) {
    // gRPC does not show a write's progress, so a long one gets more time.
    const int64_t size = reply.ok() ? reply->size() : 0;
    write_deadline_ =
        Clock::now() + absl::ToChronoNanoseconds(
                           context_.options.write_timeout * (1 + (size >> 26)));
    if (reply.ok()) {
      responder_.Finish(std::move(*reply).Release(), grpc::Status::OK,
                        &finished_);
    } else {
      responder_.FinishWithError(ToGrpc(reply.status()), &finished_);
    }
  }

  // Replaces the bytes that the call is counted as holding.
  absl::Status Reserve(int64_t bytes) {
    memory_.reset();
    ASSIGN_OR_RETURN(memory_, Shed(context_.public_admission.TakeBytes(bytes)));
    return absl::OkStatus();
  }

  ServiceContext& context_;
  EventLoop& loop_;
  grpc::ServerContext rpc_;
  grpc::ByteBuffer incoming_;
  grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> responder_{&rpc_};
  std::stop_source cancellation_;

 private:
  absl::StatusOr<Admission::Ticket> Shed(
      absl::StatusOr<Admission::Ticket> ticket) {
    if (!ticket.ok()) context_.observer.OnShed();
    return ticket;
  }

  void OnArrived(bool ok) {
    if (!ok) return;
    // gRPC reports the end only of an RPC that arrived.
    Begin(ended_);
    Begin(finished_);
    Serve();
  }

  Admission::Ticket slot_;
  Admission::Ticket memory_;
  std::atomic<Clock::time_point> write_deadline_{Clock::time_point::max()};

  Tag arrived_{this, [this](bool ok) { OnArrived(ok); }};
  Tag ended_{this, [this](bool) { cancellation_.request_stop(); }};
  // The load orders this thread after the one that called Finish().
  Tag finished_{this, [this](bool) {
                  write_deadline_.exchange(Clock::time_point::max());
                }};
};

class LookupHandler final : public UnaryHandler {
 public:
  using UnaryHandler::UnaryHandler;

  void Listen() override {
    context_.public_service.RequestLookup(&rpc_, &incoming_, &responder_,
                                          loop_.queue(), loop_.queue(),
                                          Arrival());
  }

 private:
  void Serve() override {
    ListenForLookup(context_, loop_);
    started_ = Clock::now();
    if (const absl::Status admitted = Admit(); !admitted.ok()) {
      Answer(admitted);
    } else if (incoming_.Length() > kLargeRequestBytes) {
      context_.workers.Post([this] { Route(); });
    } else if (IsOverloaded()) {
      context_.observer.OnShed();
      Answer(ResourceExhausted(
          "overloaded: lookups wait for over a quarter of this one's timeout"));
    } else {
      loop_.Defer([this] { Route(); });
    }
  }

  // Behind a long queue, a call would expire just as its turn came.
  bool IsOverloaded() const {
    const absl::Duration backlog = absl::FromChrono(loop_.Backlog(started_));
    return backlog > absl::ZeroDuration() && backlog > TimeLeft() / 4;
  }

  absl::Duration TimeLeft() const {
    return rpc_.deadline() == std::chrono::system_clock::time_point::max()
               ? absl::InfiniteDuration()
               : absl::FromChrono(rpc_.deadline()) - absl::Now();
  }

  absl::Status CheckCounts() {
    const auto [queries, keys] = wire::CountFields(
        incoming_, v1::LookupRequest::kQueriesFieldNumber,
        {v1::Query::kKeysFieldNumber, v1::Query::kByteKeysFieldNumber});
    RETURN_IF_ERROR(CheckQueryCount(queries));
    const int64_t max_ids = context_.options.limits.max_ids;
    return keys > max_ids ? TooManyIds(keys, "ids", max_ids) : absl::OkStatus();
  }

  absl::Status Decode() {
    if (cancellation_.stop_requested())
      return Cancelled("the lookup was cancelled");
    if (incoming_.Length() > kLargeRequestBytes) RETURN_IF_ERROR(CheckCounts());
    if (!wire::Parse(incoming_, message_)) {
      return InvalidArgument(
          "the request is not a valid LookupRequest; keys that are not UTF-8 "
          "go in byte_keys");
    }
    ASSIGN_OR_RETURN(decoded_, wire::Decode(message_, context_.options.limits));
    return absl::OkStatus();
  }

  void Route() {
    if (const absl::Status decoded = Decode(); !decoded.ok()) {
      Answer(decoded);
      return;
    }
    Request request = decoded_.request;
    request.stop = cancellation_.get_token();
    if (const absl::Duration left = TimeLeft();
        left != absl::InfiniteDuration()) {
      // The router gives up a little early, so that the caller still hears
      // which shard was late, or gets its partial result.
      request.timeout = left - std::min(left / 10, absl::Milliseconds(100));
    }
    context_.router.LookupAsync(
        std::move(request),
        [this](const absl::StatusOr<Reply>& reply) { Answer(reply); });
  }

  absl::StatusOr<wire::Message> Encode(const absl::StatusOr<Reply>& reply) {
    RETURN_IF_ERROR(reply.status());
    ASSIGN_OR_RETURN(
        wire::Message response,
        wire::Encode(*reply, message_.readable(), context_.options.limits));
    RETURN_IF_ERROR(Reserve(response.size()));
    return response;
  }

  void Answer(const absl::StatusOr<Reply>& reply) {
    absl::StatusOr<wire::Message> response = Encode(reply);
    if (response.ok()) {
      context_.observer.OnLookup(decoded_.request, reply,
                                 Clock::now() - started_);
    } else {
      context_.observer.OnLookup(decoded_.request, response.status(),
                                 Clock::now() - started_);
    }
    // A ready server's router has tried every replica, and would again for each
    // retry of the caller's. gRPC's retry policies honour this trailer.
    if (absl::IsUnavailable(response.status()) && HasTriedShards()) {
      rpc_.AddTrailingMetadata("grpc-retry-pushback-ms", "-1");
    }
    Finish(std::move(response));
  }

  // Whether the request got past its choice of version, on a server in service.
  bool HasTriedShards() const {
    const Request& request = decoded_.request;
    const auto report = context_.catalog.report();
    const auto serving = context_.router.ServingModel(request.model);
    return (report->ready || !report->placement) && !report->draining &&
           serving &&
           serving->version >= std::max(request.version, request.min_version);
  }

  Clock::time_point started_;
  v1::LookupRequest message_;
  wire::DecodedRequest decoded_;
};

class DescribeHandler final : public UnaryHandler {
 public:
  using UnaryHandler::UnaryHandler;

  void Listen() override {
    context_.public_service.RequestDescribe(&rpc_, &incoming_, &responder_,
                                            loop_.queue(), loop_.queue(),
                                            Arrival());
  }

 private:
  void Serve() override {
    ListenForDescribe(context_, loop_);
    Finish(Describe());
  }

  absl::StatusOr<wire::Message> Describe() {
    RETURN_IF_ERROR(Admit());
    ASSIGN_OR_RETURN(const Description description, context_.router.Describe());
    wire::Message response;
    response.Append(wire::Encode(description));
    return response;
  }
};

}  // namespace

void ListenForLookup(ServiceContext& context, EventLoop& loop) {
  loop.Add(std::make_unique<LookupHandler>(context, loop));
}

void ListenForDescribe(ServiceContext& context, EventLoop& loop) {
  loop.Add(std::make_unique<DescribeHandler>(context, loop));
}

}  // namespace rowcall
