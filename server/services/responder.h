// How a service answers RPCs, with nothing of gRPC's server in sight.

#ifndef ROWCALL_SERVER_SERVICES_RESPONDER_H_
#define ROWCALL_SERVER_SERVICES_RESPONDER_H_

#include <functional>
#include <memory>
#include <stop_token>
#include <string_view>

#include "absl/time/time.h"
#include "core/base/worker_pool.h"
#include "net/codec/message.h"
#include "server/services/context.h"
#include "server/services/inbound.h"

namespace rowcall {

class EventLoop;

// The messages of one RPC, as its Responder drives them. gRPC and the direct
// transport each carry them. Methods are for the loop's thread, but stop() is
// for any.
class RpcStream {
 public:
  virtual ~RpcStream() = default;

  // One of each may be under way. The first read is made unasked.
  virtual void Read() = 0;
  virtual void Write(codec::Message message) = 0;
  virtual bool reading() const = 0;
  virtual bool writing() const = 0;

  // Runs `work` on one of `workers`, and then `then` on the loop, whatever has
  // become of the RPC. One at a time.
  virtual void Offload(WorkerPool& workers, std::function<void()> work,
                       std::function<void()> then) = 0;

  // Returns a function that any thread may call while the responder lives, to
  // have it tick soon.
  virtual std::function<void()> Waker() = 0;
  // Says that the RPC is over, or that its caller has gone.
  virtual std::stop_token stop() const = 0;

  // Each RPC is finished exactly once.
  virtual void Finish(const absl::Status& status) = 0;
};

// One RPC of gRPC's. If it has one message each way, all but loop() may be
// called on any thread, and so may Finish(). Off the loop's thread, the RPC and
// its responder may be gone when Finish() returns.
class Rpc : public RpcStream {
 public:
  virtual EventLoop& loop() = 0;

  virtual absl::Duration TimeLeft() const = 0;
  // Tells the caller's retry policy that trying again would not help.
  virtual void DiscourageRetries() = 0;

  using RpcStream::Finish;
  virtual void Finish(codec::Message reply) = 0;
};

// One method's side of one RPC. It hears of events on the loop's thread, and
// of none after it has finished the RPC.
class Responder {
 public:
  virtual ~Responder() = default;

  virtual void OnMessage(std::unique_ptr<Inbound> message) = 0;

  // The caller has no more messages, or has gone.
  virtual void OnLastMessage() = 0;

  // The RPC cannot go on: the caller is not authorised, a message was refused
  // while it arrived, or a write failed. Must finish it.
  virtual void OnError(const absl::Status& error) = 0;

  virtual void OnWritten() {}

  // Ten times a second, and when the server's state has changed.
  virtual void Tick() {}
};

// The base of the methods that only gRPC carries.
class GrpcResponder : public Responder {
 public:
  void OnLastMessage() override {
    OnError(absl::InvalidArgumentError("the call came without a message"));
  }
  void OnError(const absl::Status& error) override { rpc_.Finish(error); }

 protected:
  GrpcResponder(ServiceContext& context, Rpc& rpc)
      : context_(context), rpc_(rpc) {}

  ServiceContext& context_;
  Rpc& rpc_;
};

using MakeResponder = std::unique_ptr<Responder>(ServiceContext&, Rpc&);

MakeResponder RespondToLookup;
MakeResponder RespondToDescribe;
MakeResponder RespondToUsage;
MakeResponder RespondToHealthCheck;
MakeResponder RespondToHealthWatch;
MakeResponder RespondToReflection;

// `transport` is the name of what carries it, and must be a constant.
std::unique_ptr<Responder> RespondToExchange(ServiceContext& context,
                                             RpcStream& rpc,
                                             std::string_view transport);

}  // namespace rowcall

#endif  // ROWCALL_SERVER_SERVICES_RESPONDER_H_
