// rowcall.v1.EmbeddingService.

#include <algorithm>
#include <optional>
#include <utility>

#include "core/base/reason.h"
#include "core/lookup/plan.h"
#include "net/codec/description_codec.h"
#include "net/codec/lookup_server_codec.h"
#include "net/transport/transport.h"
#include "server/services/event_loop.h"
#include "server/services/responder.h"

namespace rowcall {
namespace {

// Planning a longer request would hold up the loop's other RPCs.
constexpr int64_t kLargeRequestBytes = int64_t{256} << 10;

// Admits and decodes a public lookup, gives it to the server's own router, and
// encodes the reply.
class Lookup final : public GrpcResponder {
 public:
  Lookup(ServiceContext& context, Rpc& rpc) : GrpcResponder(context, rpc) {}

  void OnMessage(std::unique_ptr<Inbound> message) override {
    inbound_ = std::move(message);
    absl::StatusOr<Admission::Slot> slot = context_.public_admission.TakeSlot();
    if (!slot.ok()) return Refuse(slot.status());
    slot_ = *std::move(slot);
    if (absl::Status status = inbound_->MoveTo(memory_); !status.ok()) {
      return Refuse(status);
    }
    if (inbound_->IsLargerThan(kLargeRequestBytes)) {
      context_.public_workers.Post([this] { Route(); });
    } else if (const absl::Status wait = CheckWait(); !wait.ok()) {
      Refuse(wait);
    } else {
      rpc_.loop().Defer([this] { Route(); });
    }
  }

  void OnError(const absl::Status& error) override { Answer(error); }

 private:
  absl::Status CheckWait() const {
    return CheckQueueWait(rpc_.loop().Backlog(Clock::now()),
                          absl::ToChronoNanoseconds(rpc_.TimeLeft()));
  }

  void Refuse(const absl::Status& error) {
    if (IsOverload(error)) context_.observer.OnShed();
    Answer(error);
  }

  absl::Status Decode() {
    if (rpc_.stop().stop_requested()) {
      return Cancelled("the lookup was cancelled");
    }
    const Limits& limits = context_.options.limits;
    const auto check = [&](const codec::Footprint& footprint) {
      RETURN_IF_ERROR(CheckQueryCount(footprint.children));
      return footprint.strings > limits.max_ids
                 ? TooManyIds(footprint.strings, "ids", limits.max_ids)
                 : absl::OkStatus();
    };
    RETURN_IF_ERROR(inbound_->Parse(*message_, memory_, check));
    RETURN_IF_ERROR(memory_.Add(codec::DecodedBytes(*message_) +
                                message_->queries_size() * sizeof(QueryPlan)));
    ASSIGN_OR_RETURN(decoded_, codec::Decode(*message_));
    return absl::OkStatus();
  }

  void Route() {
    if (const absl::Status decoded = Decode(); !decoded.ok()) {
      return Refuse(decoded);
    }
    Request request = decoded_.request;
    request.stop = rpc_.stop();
    if (const absl::Duration left = rpc_.TimeLeft();
        left != absl::InfiniteDuration()) {
      // The router gives up a little early, so that the caller still hears
      // which shard was late, or gets its partial result.
      request.timeout = left - std::min(left / 10, absl::Milliseconds(100));
    }
    context_.router.LookupWithin(
        memory_, std::move(request),
        [this](const absl::StatusOr<Reply>& reply) { Answer(reply); });
  }

  absl::StatusOr<codec::Message> Encode(const absl::StatusOr<Reply>& reply) {
    RETURN_IF_ERROR(reply.status());
    absl::StatusOr<codec::Message> response = codec::Encode(
        *reply, message_->readable(), context_.options.limits, memory_);
    if (IsOverload(response.status())) context_.observer.OnShed();
    return response;
  }

  void Answer(const absl::StatusOr<Reply>& reply) {
    absl::StatusOr<codec::Message> response = Encode(reply);
    if (response.ok()) {
      context_.observer.OnLookup(decoded_.request, reply,
                                 Clock::now() - started_);
    } else {
      context_.observer.OnLookup(decoded_.request, response.status(),
                                 Clock::now() - started_);
    }
    // A ready server's router has tried every replica, and would again for each
    // retry of the caller's.
    if (absl::IsUnavailable(response.status()) && HasTriedShards()) {
      rpc_.DiscourageRetries();
    }
    // The caller may be slow to take the reply, and only that is needed now.
    inbound_.reset();
    decoded_ = {};
    message_.reset();
    memory_.Force(response.ok() ? response->size() : 0);
    if (response.ok()) {
      rpc_.Finish(*std::move(response));
    } else {
      rpc_.Finish(response.status());
    }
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

  const Clock::time_point started_ = Clock::now();
  Admission::Slot slot_;
  Reservation memory_{context_.public_admission.memory()};
  std::unique_ptr<Inbound> inbound_;
  std::optional<v1::LookupRequest> message_{std::in_place};
  codec::DecodedRequest decoded_;
};

// Answers from the router's view of the cluster.
class Describe final : public GrpcResponder {
 public:
  Describe(ServiceContext& context, Rpc& rpc) : GrpcResponder(context, rpc) {}

  // The request has no fields.
  void OnMessage(std::unique_ptr<Inbound> message) override {
    absl::StatusOr<codec::Message> response = Answer(*message);
    if (response.ok()) return rpc_.Finish(*std::move(response));
    if (IsOverload(response.status())) context_.observer.OnShed();
    rpc_.Finish(response.status());
  }

 private:
  absl::StatusOr<codec::Message> Answer(Inbound& message) {
    RETURN_IF_ERROR(message.Open().status());
    ASSIGN_OR_RETURN(slot_, context_.public_admission.TakeSlot());
    ASSIGN_OR_RETURN(Description description, context_.router.Describe());
    for (ServerInfo& server : description.servers) {
      if (server.address != context_.options.listen) continue;
      server.transport =
          context_.options.OffersDirect() ? kDirectName : kGrpcName;
    }
    codec::Message response;
    response.Append(codec::Encode(description));
    RETURN_IF_ERROR(memory_.Resize(response.size()));
    return response;
  }

  Admission::Slot slot_;
  Reservation memory_{context_.public_admission.memory()};
};

}  // namespace

std::unique_ptr<Responder> RespondToLookup(ServiceContext& context, Rpc& rpc) {
  return std::make_unique<Lookup>(context, rpc);
}

std::unique_ptr<Responder> RespondToDescribe(ServiceContext& context,
                                             Rpc& rpc) {
  return std::make_unique<Describe>(context, rpc);
}

}  // namespace rowcall
