// rowcall.v1.ShardService.

#include <optional>
#include <utility>

#include "server/services/responder.h"
#include "server/shard/shard_session.h"
#include "server/usage_counter.h"

namespace rowcall {
namespace {

// Routers put calls together into messages of up to this size.
constexpr int64_t kLargeMessageBytes = int64_t{1} << 20;

// Carries a ShardSession over a stream of either transport.
class Exchange final : public Responder {
 public:
  Exchange(ServiceContext& context, RpcStream& rpc, std::string_view transport)
      : context_(context),
        rpc_(rpc),
        transport_(transport),
        session_({.catalog = context.catalog,
                  .limits = context.options.limits,
                  .max_request_bytes = context.options.max_request_bytes,
                  .admission = context.shard_admission,
                  .messages = context.messages,
                  .observer = context.observer,
                  .cores = context.cores,
                  .sampler = context.usage != nullptr
                                 ? &context.usage->sampler()
                                 : nullptr,
                  .disk = context.disk,
                  .scans = context.scans,
                  .wake = rpc.Waker()}) {
    context_.observer.OnRouterStreams(transport_, 1);
  }

  ~Exchange() override { context_.observer.OnRouterStreams(transport_, -1); }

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
    session_.OnSent();
    Proceed();
  }

  void Tick() override { Proceed(); }

 private:
  void Open() {
    const absl::StatusOr<Piece> bytes = opening_ && rpc_.stop().stop_requested()
                                            ? absl::CancelledError()
                                            : message_->Open();
    if (bytes.ok()) {
      batch_.emplace(session_.Read(*bytes));
    } else {
      batch_.emplace(bytes.status());
    }
    message_.reset();
    waiting_.Force(0);
  }

  void Take() {
    opening_ = false;
    absl::StatusOr<ShardSession::Batch> batch = *std::move(batch_);
    if (finished_) return;
    const absl::Status taken =
        batch.ok() ? session_.Take(*std::move(batch)) : batch.status();
    if (!taken.ok()) return OnError(taken);
    Proceed();
  }

  // Starts whichever operations are due.
  void Proceed() {
    const bool over = context_.closing || read_all_;
    if (!rpc_.writing()) {
      if (over && !opening_ && session_.idle()) {
        finished_ = true;
        return rpc_.Finish(absl::OkStatus());
      }
      if (auto response = session_.Respond()) rpc_.Write(*std::move(response));
    }
    if (!over && !opening_ && !rpc_.reading() && session_.has_room()) {
      rpc_.Read();
    }
  }

  ServiceContext& context_;
  RpcStream& rpc_;
  const std::string_view transport_;
  ShardSession session_;

  // A worker has the next three while `opening_`.
  Reservation waiting_{context_.messages};
  std::unique_ptr<Inbound> message_;
  std::optional<absl::StatusOr<ShardSession::Batch>> batch_;
  bool opening_ = false;

  bool read_all_ = false;
  bool finished_ = false;
};

}  // namespace

std::unique_ptr<Responder> RespondToExchange(ServiceContext& context,
                                             RpcStream& rpc,
                                             std::string_view transport) {
  return std::make_unique<Exchange>(context, rpc, transport);
}

}  // namespace rowcall
