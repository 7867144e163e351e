#include "net/transport/grpc_transport.h"

#include <atomic>
#include <list>
#include <utility>

#include "core/base/reason.h"
#include "core/base/status.h"
#include "grpcpp/alarm.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"
#include "grpcpp/completion_queue.h"
#include "grpcpp/generic/generic_stub.h"
#include "net/codec/error_details.h"

namespace rowcall {
namespace {

constexpr const char* kMethod = "/rowcall.v1.ShardService/Exchange";

// A Stream over one gRPC call. It must outlive its pending operations, so the
// transport destroys it only when they have ended.
class GrpcStream final : public Stream {
 public:
  // What gRPC hands back when an operation ends.
  struct Tag {
    GrpcStream* stream;
    void (GrpcStream::*handle)(bool ok);
  };

  explicit GrpcStream(Listener& listener) : listener_(&listener) {}

  void Start(const Dialer& dialer, const Endpoint& endpoint,
             grpc::CompletionQueue& queue) {
    dialer.Authorize(context_);
    grpc::GenericStub stub(dialer.Dial(endpoint.address, endpoint.target));
    call_ = stub.PrepareCall(&context_, kMethod, &queue);
    call_->StartCall(Begin(started_));
  }

  bool Write(codec::Message message) override {
    if (!finishing_) {
      call_->Write(std::move(message).Release(), Begin(written_));
      Listen();
    }
    return false;
  }

  void Listen() override {
    if (std::exchange(paused_, false)) ReadOrFinish(true);
  }

  void Abandon() override {
    listener_ = nullptr;
    context_.TryCancel();
    Listen();
  }

  std::string_view transport() const override { return kGrpcName; }

  // Returns whether the stream has nothing left to wait for.
  bool Handle(const Tag& tag, bool ok) {
    (this->*tag.handle)(ok);
    return --pending_ == 0 && !paused_;
  }

 private:
  void* Begin(Tag& tag) {
    ++pending_;
    return &tag;
  }

  void ReadOrFinish(bool ok) {
    finishing_ = !ok || listener_ == nullptr;
    if (finishing_) {
      call_->Finish(&status_, Begin(finished_));
    } else {
      call_->Read(&incoming_, Begin(read_));
    }
  }

  void OnStarted(bool ok) {
    ReadOrFinish(ok);
    OnWritten(ok);
  }

  // A failed write needs no handling: the read fails too.
  void OnWritten(bool ok) {
    if (ok && listener_ != nullptr) listener_->OnWritable();
  }

  void OnRead(bool ok) {
    if (!ok || listener_ == nullptr) return ReadOrFinish(false);
    paused_ = true;
    listener_->OnMessage(codec::Received::From(incoming_));
  }

  void OnFinished(bool /*ok*/) {
    if (listener_ == nullptr) return;
    absl::Status why(static_cast<absl::StatusCode>(status_.error_code()),
                     status_.error_message());
    if (codec::ReasonIn(status_.error_details()) == kOverloaded) {
      why = AsOverload(why);
    }
    if (why.ok()) why = Unavailable("it has shut down");
    if (absl::IsUnimplemented(why))
      why = absl::UnimplementedError("it is not a Rowcall server");
    std::exchange(listener_, nullptr)->OnClosed(why);
  }

  Listener* listener_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  grpc::ByteBuffer incoming_;
  grpc::Status status_;
  int pending_ = 0;
  bool paused_ = false;  // No read is posted.
  bool finishing_ = false;
  Tag started_{this, &GrpcStream::OnStarted};
  Tag written_{this, &GrpcStream::OnWritten};
  Tag read_{this, &GrpcStream::OnRead};
  Tag finished_{this, &GrpcStream::OnFinished};
};

// Streams that share one completion queue.
class QueuedTransport final : public GrpcTransport {
 public:
  explicit QueuedTransport(Dialer dialer) : dialer_(std::move(dialer)) {}

  ~QueuedTransport() override {
    for (GrpcStream& stream : streams_) stream.Abandon();
    while (!empty() || interrupted_.load()) {
      if (Wait(std::chrono::seconds(1))) Dispatch();
    }
    queue_.Shutdown();
    Wait({});
  }

  Stream* Open(const Endpoint& endpoint, Stream::Listener& listener) override {
    GrpcStream& stream = streams_.emplace_back(listener);
    stream.Start(dialer_, endpoint, queue_);
    empty_ = false;
    return &stream;
  }

  bool Wait(Clock::duration patience) override {
    // gRPC rounds up to milliseconds, so only the distant past means "do not
    // wait".
    const gpr_timespec deadline =
        patience > Clock::duration::zero()
            ? gpr_time_from_nanos(std::chrono::nanoseconds(patience).count(),
                                  GPR_TIMESPAN)
            : gpr_inf_past(GPR_CLOCK_MONOTONIC);
    return queue_.AsyncNext(&tag_, &ok_, deadline) ==
           grpc::CompletionQueue::GOT_EVENT;
  }

  void Dispatch() override {
    if (tag_ == &alarm_) {
      interrupted_ = false;
      return;
    }
    const auto& tag = *static_cast<const GrpcStream::Tag*>(tag_);
    GrpcStream* stream = tag.stream;
    if (stream->Handle(tag, ok_)) {
      streams_.remove_if(
          [stream](const GrpcStream& other) { return &other == stream; });
      empty_ = streams_.empty();
    }
  }

  bool empty() const override { return empty_.load(); }

  void Interrupt() override {
    if (interrupted_.exchange(true)) return;
    alarm_.Set(&queue_, gpr_inf_past(GPR_CLOCK_MONOTONIC), &alarm_);
  }

 private:
  const Dialer dialer_;
  grpc::CompletionQueue queue_;
  std::list<GrpcStream> streams_;
  std::atomic<bool> empty_ = true;
  grpc::Alarm alarm_;
  std::atomic<bool> interrupted_ = false;  // Until its event is dispatched.
  void* tag_ = nullptr;                    // With `ok_`, the last event.
  bool ok_ = false;
};

}  // namespace

std::unique_ptr<GrpcTransport> NewGrpcTransport(Dialer dialer) {
  return std::make_unique<QueuedTransport>(std::move(dialer));
}

}  // namespace rowcall
