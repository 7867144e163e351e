// rowcall.v1.ShardService.

#include <algorithm>
#include <optional>
#include <utility>

#include "core/base/status.h"
#include "net/codec/description_codec.h"
#include "net/codec/shard_codec.h"
#include "server/services/responder.h"
#include "server/shard/call_queue.h"

namespace rowcall {
namespace {

// A router keeps far fewer calls in flight; past this, nothing more is read.
constexpr size_t kMostQueued = 256;

// Routers put calls together into messages of up to this size.
constexpr int64_t kLargeMessageBytes = int64_t{1} << 20;

class Exchange final : public Responder {
 public:
  Exchange(ServiceContext& context, Rpc& rpc)
      : Responder(context, rpc),
        calls_(context.catalog, context.options.limits, context.shard_admission,
               context.messages, context.observer) {}

  void OnMessage(std::unique_ptr<Inbound> message) override {
    message_ = std::move(message);
    if (!message_->IsLargerThan(kLargeMessageBytes)) {
      Open();
      return Take();
    }
    // It may have to wait, so it must fit.
    if (absl::Status held = message_->MoveTo(waiting_); !held.ok()) {
      message_.reset();
      return OnError(held);
    }
    opening_ = true;
    // Routers do not compress, and must not wait for others' inflating.
    rpc_.Offload(
        message_->compressed() ? context_.public_workers
                               : context_.shard_workers,
        [this] { Open(); }, [this] { Take(); });
  }

  void OnLastMessage() override {
    read_all_ = true;
    Proceed();
  }

  void OnError(const absl::Status& error) override {
    finished_ = true;
    rpc_.Finish(error);
  }

  void OnWritten() override {
    calls_.OnSent();
    Proceed();
  }

  void Tick() override { Proceed(); }

 private:
  void Open() {
    const absl::StatusOr<Piece> bytes = opening_ && rpc_.stop().stop_requested()
                                            ? absl::CancelledError()
                                            : message_->Open();
    if (bytes.ok()) {
      batch_.emplace(calls_.Read(*bytes));
    } else {
      batch_.emplace(bytes.status());
    }
    message_.reset();
    waiting_.Force(0);
  }

  void Take() {
    opening_ = false;
    absl::StatusOr<CallQueue::Batch> batch = *std::move(batch_);
    if (finished_) return;
    if (!batch.ok()) return OnError(batch.status());
    if (protocol_ == 0) {
      const uint32_t offered = batch->fields.protocol();
      if (offered < codec::kOldestProtocol) {
        return OnError(FailedPrecondition(
            "the router speaks protocol {}, and this server {} to {}", offered,
            codec::kOldestProtocol, codec::kProtocol));
      }
      protocol_ = std::min(offered, codec::kProtocol);
    }
    owes_pong_ |= batch->fields.ping();
    calls_.Add(*std::move(batch));
    Proceed();
  }

  // Starts whichever operations are due.
  void Proceed() {
    const bool over = context_.closing || read_all_;
    if (!rpc_.writing()) {
      if (over && !opening_ && calls_.empty() && !owes_pong_) {
        finished_ = true;
        return rpc_.Finish(absl::OkStatus());
      }
      Write();
    }
    if (!over && !opening_ && !rpc_.reading() && calls_.size() < kMostQueued) {
      rpc_.Read();
    }
  }

  void Write() {
    if (protocol_ == 0) return;
    std::shared_ptr<const Report> report = context_.catalog.report();
    if (calls_.empty() && !owes_pong_ && report == reported_) return;
    if (!reported_) {
      header_.set_protocol(protocol_);
      header_.set_max_request_bytes(context_.options.max_request_bytes);
    }
    if (report != reported_) *header_.mutable_report() = codec::Encode(*report);
    reported_ = std::move(report);
    header_.set_pong(std::exchange(owes_pong_, false));
    codec::Message response = calls_.Respond(header_);
    // A cleared message keeps its memory, which is only worth it for a little.
    if (header_.GetCachedSize() > 4096) {
      v1::ResponseHeader().Swap(&header_);
    } else {
      header_.Clear();
    }
    rpc_.Write(std::move(response));
  }

  CallQueue calls_;
  v1::ResponseHeader header_;

  // A worker has the next three while `opening_`.
  Reservation waiting_{context_.messages};
  std::unique_ptr<Inbound> message_;
  std::optional<absl::StatusOr<CallQueue::Batch>> batch_;
  bool opening_ = false;

  bool read_all_ = false;
  bool finished_ = false;
  bool owes_pong_ = false;
  uint32_t protocol_ = 0;
  std::shared_ptr<const Report> reported_;
};

}  // namespace

std::unique_ptr<Responder> RespondToExchange(ServiceContext& context,
                                             Rpc& rpc) {
  return std::make_unique<Exchange>(context, rpc);
}

}  // namespace rowcall
