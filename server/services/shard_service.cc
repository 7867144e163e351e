#include <algorithm>
#include <utility>

#include "client/wire/convert.h"
#include "client/wire/count_fields.h"
#include "client/wire/message.h"
#include "client/wire/shard_codec.h"
#include "core/base/status.h"
#include "server/services/call_queue.h"
#include "server/services/handlers.h"

namespace rowcall {
namespace {

// A router keeps far fewer calls in flight; past this, nothing more is read.
constexpr size_t kMostQueued = 256;

// Calls and queries in one message: several times what a router sends.
constexpr int64_t kMostParts = int64_t{1} << 16;

absl::Status CheckCounts(grpc::ByteBuffer& message) {
  // Each takes at least a tag and a length.
  if (message.Length() <= 2 * kMostParts) return absl::OkStatus();
  const auto [calls, queries] =
      wire::CountFields(message, v1::ExchangeRequest::kCallsFieldNumber,
                        {v1::Call::kQueriesFieldNumber});
  if (calls + queries <= kMostParts) return absl::OkStatus();
  return ResourceExhausted(
      "the message has {} calls and queries; the most is {}", calls + queries,
      kMostParts);
}

class ExchangeHandler final : public Handler {
 public:
  ExchangeHandler(ServiceContext& context, EventLoop& loop)
      : context_(context),
        loop_(loop),
        calls_(context.catalog, context.options.limits, context.shard_admission,
               context.observer) {}

  void Listen() override {
    context_.shard_service.RequestExchange(&rpc_, &stream_, loop_.queue(),
                                           loop_.queue(), Begin(arrived_));
  }

  void Tick(Clock::time_point now) override {
    if (!open_) return;
    if (writing_ &&
        now - write_started_ >
            absl::ToChronoNanoseconds(context_.options.write_timeout)) {
      rpc_.TryCancel();
    }
    if (now >= next_authorization_) Authorize(now);  // A token can be revoked.
    Proceed();
  }

 private:
  void OnArrived(bool ok) {
    if (!ok) return;
    ListenForExchange(context_, loop_);
    open_ = true;
    Authorize(Clock::now());
    Proceed();
  }

  void Authorize(Clock::time_point now) {
    next_authorization_ = now + std::chrono::seconds(1);
    error_.Update(context_.authorize(rpc_));
  }

  void OnRead(bool ok) {
    reading_ = false;
    if (ok) {
      error_.Update(Take());
    } else {
      read_all_ = true;
    }
    Proceed();
  }

  absl::Status Take() {
    RETURN_IF_ERROR(CheckCounts(incoming_));
    v1::ExchangeRequest request;
    if (!wire::Parse(incoming_, request)) {
      return InvalidArgument("the message is not a valid ExchangeRequest");
    }
    if (protocol_ == 0) {
      if (request.protocol() < wire::kOldestProtocol) {
        return FailedPrecondition(
            "the router speaks protocol {}, and this server {} to {}",
            request.protocol(), wire::kOldestProtocol, wire::kProtocol);
      }
      protocol_ = std::min(request.protocol(), wire::kProtocol);
    }
    owes_pong_ |= request.ping();
    if (open_) calls_.Add(request);
    return absl::OkStatus();
  }

  void OnWritten(bool ok) {
    writing_ = false;
    if (!ok) error_.Update(absl::CancelledError());
    Proceed();
  }

  // Starts whichever operations are due.
  void Proceed() {
    if (!open_) return;
    if (!writing_) {
      if (!error_.ok() ||
          (calls_.empty() && !owes_pong_ && (context_.closing || read_all_))) {
        open_ = false;
        stream_.Finish(ToGrpc(error_), Begin(finished_));
        return;
      }
      Write();
    }
    if (!reading_ && !read_all_ && error_.ok() && !context_.closing &&
        calls_.size() < kMostQueued) {
      reading_ = true;
      stream_.Read(&incoming_, Begin(read_));
    }
  }

  void Write() {
    if (protocol_ == 0) return;
    std::shared_ptr<const Report> report = context_.catalog.report();
    if (calls_.empty() && !owes_pong_ && report == reported_) return;
    header_.Clear();
    if (!reported_) {
      header_.set_protocol(protocol_);
      header_.set_max_request_bytes(context_.options.max_request_bytes);
    }
    if (report != reported_) *header_.mutable_report() = wire::Encode(*report);
    reported_ = std::move(report);
    header_.set_pong(std::exchange(owes_pong_, false));
    wire::Message response = calls_.Respond(header_);
    writing_ = true;
    write_started_ = Clock::now();
    stream_.Write(std::move(response).Release(), Begin(written_));
  }

  ServiceContext& context_;
  EventLoop& loop_;
  grpc::ServerContext rpc_;
  grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer> stream_{
      &rpc_};
  grpc::ByteBuffer incoming_;
  CallQueue calls_;
  v1::ResponseHeader header_;

  bool open_ = false;
  bool reading_ = false;
  bool read_all_ = false;
  bool writing_ = false;
  bool owes_pong_ = false;
  uint32_t protocol_ = 0;
  absl::Status error_;
  std::shared_ptr<const Report> reported_;
  Clock::time_point write_started_;
  Clock::time_point next_authorization_;

  Tag arrived_{this, [this](bool ok) { OnArrived(ok); }};
  Tag read_{this, [this](bool ok) { OnRead(ok); }};
  Tag written_{this, [this](bool ok) { OnWritten(ok); }};
  Tag finished_{this, [](bool) {}};
};

}  // namespace

void ListenForExchange(ServiceContext& context, EventLoop& loop) {
  loop.Add(std::make_unique<ExchangeHandler>(context, loop));
}

}  // namespace rowcall
