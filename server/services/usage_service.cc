// rowcall.v1.UsageService.

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "core/base/reason.h"
#include "core/base/status.h"
#include "core/partition/partition.h"
#include "net/codec/usage_codec.h"
#include "net/transport/dialer.h"
#include "server/services/responder.h"
#include "server/usage_counter.h"

namespace rowcall {
namespace {

// The sum so far, and a peer's sketches as they arrive and are decoded.
constexpr int64_t kSumBytes = int64_t{16} << 20;
constexpr absl::Duration kPeerPatience = absl::Seconds(2);

// Adds up the sketches of this server and its peers, one peer at a time.
class UsageSum final : public GrpcResponder {
 public:
  UsageSum(ServiceContext& context, Rpc& rpc) : GrpcResponder(context, rpc) {}

  void OnMessage(std::unique_ptr<Inbound> message) override {
    if (const absl::Status status = Admit(*message); !status.ok()) {
      return rpc_.Finish(status);
    }
    // A thread that waits for peers cannot also answer them.
    (request_.alone() ? context_.public_workers : context_.usage_worker)
        .Post([this] { Answer(); });
  }

 private:
  absl::Status Admit(Inbound& message) {
    RETURN_IF_ERROR(message.Parse(request_, memory_));
    if (!context_.options.hot_ids) {
      return FailedPrecondition("the server runs with --hot-ids=false");
    }
    ASSIGN_OR_RETURN(slot_, context_.usage_admission.TakeSlot());
    return absl::OkStatus();
  }

  void Answer() {
    absl::StatusOr<codec::Message> response = Sum();
    memory_.Force(response.ok() ? response->size() : 0);
    if (!response.ok()) return rpc_.Finish(response.status());
    rpc_.Finish(*std::move(response));
  }

  absl::StatusOr<codec::Message> Sum() {
    RETURN_IF_ERROR(memory_.Add(kSumBytes));
    codec::ClusterUsage sum;
    if (const auto self = context_.catalog.report();
        context_.usage != nullptr && IsWanted(*self)) {
      sum.counted.insert(HashKey(self->server_id));
      sum.seconds = std::chrono::ceil<std::chrono::seconds>(
                        context_.usage->AddTo(sum.usage, Clock::now()))
                        .count();
    }
    if (!request_.alone()) RETURN_IF_ERROR(AddPeers(sum));
    codec::Message response;
    response.Append(sum.Encode());
    return response;
  }

  absl::Status AddPeers(codec::ClusterUsage& sum) const {
    v1::UsageRequest request;
    request.set_alone(true);
    const std::shared_ptr<const ClusterView> view = context_.router.view();
    for (const Member& peer : view->members) {
      if (context_.closing || rpc_.stop().stop_requested()) {
        return Unavailable("the server is stopping");
      }
      if (peer.local ||
          (peer.report && !(peer.accepted() && IsWanted(*peer.report)))) {
        continue;
      }
      v1::UsageResponse response;
      const absl::Status status =
          peer.report ? context_.dialer.Call(peer.endpoint, codec::kUsageMethod,
                                             request, response,
                                             absl::Now() + kPeerPatience)
                      : Unavailable("it is not connected");
      if (status.ok()) {
        sum.Add(response);
      } else {
        sum.problems.insert(fmt::format("{}: {}", peer.endpoint.address,
                                        absl::IsUnimplemented(status)
                                            ? "its release counts no ids"
                                            : Message(status)));
      }
    }
    return absl::OkStatus();
  }

  bool IsWanted(const Report& server) const {
    return std::ranges::count(request_.counted(), HashKey(server.server_id)) ==
           0;
  }

  Admission::Slot slot_;
  Reservation memory_{context_.usage_admission.memory()};
  v1::UsageRequest request_;
};

}  // namespace

std::unique_ptr<Responder> RespondToUsage(ServiceContext& context, Rpc& rpc) {
  return std::make_unique<UsageSum>(context, rpc);
}

}  // namespace rowcall
