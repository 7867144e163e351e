#include "server/frontend.h"

#include <algorithm>
#include <limits>
#include <list>

#include "grpcpp/server_builder.h"
#include "server/services/handlers.h"

namespace rowcall {
namespace {

class LoopFrontend final : public Frontend {
 public:
  LoopFrontend(grpc::ServerBuilder& builder, Dependencies dependencies)
      : context_(std::move(dependencies)) {
    builder.RegisterService(&context_.public_service);
    builder.RegisterService(&context_.shard_service);
    builder.SetMaxReceiveMessageSize(std::min<int64_t>(
        context_.options.max_request_bytes, std::numeric_limits<int>::max()));
    for (int i = 0; i < context_.options.threads; ++i) {
      loops_.emplace_back(builder.AddCompletionQueue());
    }
  }

  void Start() override {
    // With several waiting, a burst of calls is taken without a pause.
    constexpr int kWaitingLookups = 16;
    for (EventLoop& loop : loops_) {
      for (int i = 0; i < kWaitingLookups; ++i) ListenForLookup(context_, loop);
      ListenForDescribe(context_, loop);
      ListenForExchange(context_, loop);
      loop.Start();
    }
    subscription_ = context_.catalog.Subscribe([this] { Nudge(); });
  }

  void CloseStreams() override {
    context_.closing = true;
    Nudge();
  }

  void Stop() override {
    subscription_.reset();
    for (EventLoop& loop : loops_) loop.Join();
  }

 private:
  void Nudge() {
    for (EventLoop& loop : loops_) loop.Nudge();
  }

  ServiceContext context_;
  std::list<EventLoop> loops_;
  std::shared_ptr<void> subscription_;
};

}  // namespace

std::unique_ptr<Frontend> Frontend::Register(grpc::ServerBuilder& builder,
                                             Dependencies dependencies) {
  return std::make_unique<LoopFrontend>(builder, std::move(dependencies));
}

}  // namespace rowcall
