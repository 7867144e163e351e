#include "server/services/rpc_handler.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "core/base/assert.h"
#include "core/base/mutex.h"
#include "core/base/reason.h"
#include "net/codec/error_details.h"
#include "net/transport/transport.h"
#include "server/connections/sockets.h"
#include "server/services/authenticator.h"
#include "server/services/responder.h"

namespace rowcall {
namespace {

constexpr int64_t kShortMessageBytes = int64_t{16} << 10;

// The status that refuses a message must wait for a write that is under way,
// and meanwhile the message grows. After this long the RPC is cancelled
// instead, which tells its caller no reason.
constexpr std::chrono::milliseconds kLastWriteTime{90};

struct Method {
  std::string_view name;
  MakeResponder* respond;
  Caller caller;          // A stranger's methods need no token.
  bool is_short = false;  // Its messages hold a name, or servers' ids.
  // Its caller may send nothing for as long as it likes.
  bool is_stream = false;
};

constexpr auto kMethods = std::to_array<Method>({
    {.name = "/rowcall.v1.EmbeddingService/Lookup",
     .respond = RespondToLookup,
     .caller = Caller::kClient},
    {.name = "/rowcall.v1.ShardService/Exchange",
     .respond =
         [](ServiceContext& context, Rpc& rpc) {
           return RespondToExchange(context, rpc, kGrpcName);
         },
     .caller = Caller::kRouter,
     .is_stream = true},
    {.name = "/rowcall.v1.EmbeddingService/Describe",
     .respond = RespondToDescribe,
     .caller = Caller::kClient,
     .is_short = true},
    {.name = "/rowcall.v1.UsageService/Usage",
     .respond = RespondToUsage,
     .caller = Caller::kClient,
     .is_short = true},
    {.name = "/grpc.health.v1.Health/Check",
     .respond = RespondToHealthCheck,
     .caller = Caller::kStranger,
     .is_short = true},
    {.name = "/grpc.health.v1.Health/Watch",
     .respond = RespondToHealthWatch,
     .caller = Caller::kStranger,
     .is_short = true,
     .is_stream = true},
    // The two versions differ only in name.
    {.name = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
     .respond = RespondToReflection,
     .caller = Caller::kClient,
     .is_short = true,
     .is_stream = true},
    {.name = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
     .respond = RespondToReflection,
     .caller = Caller::kClient,
     .is_short = true,
     .is_stream = true},
});

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message()), codec::ErrorDetails(status)};
}

// Carries one RPC of any method between gRPC and the method's Responder. The
// checks that every method needs are made here, once.
class RpcHandler final : public Handler, private Rpc {
 public:
  RpcHandler(RpcSource& source, EventLoop& loop)
      : source_(source), loop_(loop) {}

  void Listen() override {
    rpc_.AsyncNotifyWhenDone(&ended_);
    source_.service.RequestCall(&rpc_, &stream_, loop_.queue(), loop_.queue(),
                                Begin(arrived_));
  }

  void Tick(Clock::time_point now) override {
    if (!visit_) return;  // The RPC has not arrived.
    if (now > write_deadline_.load() &&
        (now > slow_write_deadline_.load() || !visit_->IsTakingReplies(now))) {
      rpc_.TryCancel();
    }
    if (reading_) {
      if (const absl::Status refusal = visit_->refusal(); !refusal.ok()) {
        if (writing_) {
          write_deadline_ = slow_write_deadline_ =
              std::min(write_deadline_.load(), now + kLastWriteTime);
        }
        Fail(refusal);
      } else if (now > read_deadline_ && !visit_->IsSendingRequests(now)) {
        Fail(
            DeadlineExceeded("the message stopped arriving (--write-timeout)"));
      }
    }
    if ((reading_ || writing_) && now >= next_authorization_) {
      if (const absl::Status status = Authorize(now); !status.ok())
        Fail(status);
    }
    if (responder_ && !finished_.load()) responder_->Tick();
  }

 private:
  EventLoop& loop() override { return loop_; }
  bool reading() const override { return reading_; }
  bool writing() const override { return writing_; }
  std::stop_token stop() const override { return stop_.get_token(); }

  std::function<void()> Waker() override {
    return [&loop = loop_] { loop.Nudge(); };
  }

  void Read() override {
    ROWCALL_ASSERT(!reading_ && !finished_.load());
    reading_ = true;
    visit_->StartReading();
    stream_.Read(&incoming_, Begin(read_));
  }

  void Write(codec::Message message) override {
    ROWCALL_ASSERT(!writing_ && !finished_.load());
    writing_ = true;
    StartWriteClock(message.size());
    stream_.Write(std::move(message).Release(), Begin(written_));
  }

  void Offload(WorkerPool& workers, std::function<void()> work,
               std::function<void()> then) override {
    ROWCALL_ASSERT(!after_work_);
    after_work_ = std::move(then);
    workers.Post([this, work = std::move(work), tag = Begin(worked_)] {
      work();
      const MutexLock lock(handing_over_);
      alarm_.emplace().Set(loop_.queue(), gpr_inf_past(GPR_CLOCK_MONOTONIC),
                           tag);
    });
  }

  absl::Duration TimeLeft() const override {
    return rpc_.deadline() == std::chrono::system_clock::time_point::max()
               ? absl::InfiniteDuration()
               : absl::FromChrono(rpc_.deadline()) - absl::Now();
  }

  void DiscourageRetries() override {
    rpc_.AddTrailingMetadata("grpc-retry-pushback-ms", "-1");
  }

  void Finish(const absl::Status& status) override {
    MarkFinished();
    if (writing_) {
      last_status_ = status;
    } else {
      SendStatus(status);
    }
  }

  void Finish(codec::Message reply) override {
    ROWCALL_ASSERT(!writing_);
    MarkFinished();
    StartWriteClock(reply.size());
    const MutexLock lock(handing_over_);
    stream_.WriteAndFinish(std::move(reply).Release(), {}, grpc::Status::OK,
                           &sent_);
  }

  void MarkFinished() {
    const bool again = finished_.exchange(true);
    ROWCALL_ASSERT(!again);
  }

  void SendStatus(const absl::Status& status) {
    const grpc::Status last = ToGrpc(status);
    StartWriteClock(0);
    const MutexLock lock(handing_over_);
    stream_.Finish(last, &sent_);
  }

  // gRPC does not show a write's progress. A long one gets more time while its
  // connection makes headway, but no more than its size accounts for.
  void StartWriteClock(int64_t bytes) {
    const absl::Duration timeout = source_.context.options.write_timeout;
    const Clock::time_point deadline = After(timeout);
    slow_write_deadline_ = bytes < kHeadwayBytes
                               ? deadline
                               : After(timeout * (1 + bytes / kHeadwayBytes));
    write_deadline_ = deadline;
  }

  absl::Status Authorize(Clock::time_point now) {
    next_authorization_ = now + kAuthorizationInterval;
    if (finished_.load() || method_->caller == Caller::kStranger)
      return absl::OkStatus();
    return source_.context.authenticator.Authorize(rpc_);
  }

  void Fail(const absl::Status& error) {
    if (finished_.load()) return;
    if (IsOverload(error)) source_.context.observer.OnShed();
    responder_->OnError(error);
    ROWCALL_ASSERT(finished_.load());
  }

  void OnArrived(bool ok) {
    if (!ok) return;
    ListenForRpc(source_, loop_);
    // gRPC reports the end only of an RPC that arrived.
    Begin(ended_);
    Begin(sent_);
    method_ = std::ranges::find(kMethods, rpc_.method(), &Method::name);
    if (method_ == kMethods.end() ||
        (source_.health_only && method_->caller != Caller::kStranger)) {
      StartVisit(Caller::kStranger);
      Finish(absl::UnimplementedError("this port has no such method"));
      return;
    }
    responder_ = method_->respond(source_.context, *this);
    const absl::Status authorized = Authorize(Clock::now());
    StartVisit(authorized.ok() ? method_->caller : Caller::kStranger);
    if (!authorized.ok()) return Fail(authorized);
    if (!method_->is_stream) {
      read_deadline_ = After(source_.context.options.write_timeout);
    }
    Read();
  }

  void StartVisit(Caller caller) {
    int64_t header_bytes = 0;
    for (const auto& [name, value] : rpc_.client_metadata()) {
      header_bytes += name.size() + value.size();
    }
    visit_.emplace(source_.connections, PeerFromUri(rpc_.peer()), caller,
                   header_bytes, [this] { loop_.Nudge(); });
  }

  void OnRead(bool ok) {
    reading_ = false;
    visit_->FinishReading(ok ? incoming_.Length() : 0);
    if (finished_.load()) {
      incoming_.Clear();
    } else if (!ok) {
      responder_->OnLastMessage();
    } else {
      const Inbound::Limit limit =
          method_->is_short
              ? Inbound::Limit{kShortMessageBytes, "for this method"}
              : Inbound::RequestLimit(source_.context.options);
      responder_->OnMessage(std::make_unique<Inbound>(
          incoming_, limit, source_.context.messages));
    }
  }

  void OnWritten(bool ok) {
    writing_ = false;
    write_deadline_ = Clock::time_point::max();
    if (last_status_) {
      SendStatus(*last_status_);
    } else if (ok) {
      responder_->OnWritten();
    } else {
      Fail(absl::CancelledError());
    }
  }

  void OnSent() {
    const MutexLock lock(handing_over_);
    write_deadline_ = Clock::time_point::max();
  }

  void OnWorked() {
    {
      const MutexLock lock(handing_over_);
    }
    std::exchange(after_work_, nullptr)();
  }

  RpcSource& source_;
  EventLoop& loop_;
  grpc::GenericServerContext rpc_;
  grpc::GenericServerAsyncReaderWriter stream_{&rpc_};
  const Method* method_ = nullptr;
  std::optional<Connections::Visit> visit_;
  std::unique_ptr<Responder> responder_;
  std::stop_source stop_;
  Clock::time_point next_authorization_;

  grpc::ByteBuffer incoming_;
  bool reading_ = false;
  bool writing_ = false;
  std::atomic<bool> finished_ = false;
  std::optional<absl::Status> last_status_;  // To send after the write.
  Clock::time_point read_deadline_ = Clock::time_point::max();
  std::atomic<Clock::time_point> write_deadline_{Clock::time_point::max()};
  std::atomic<Clock::time_point> slow_write_deadline_;

  std::function<void()> after_work_;
  std::optional<grpc::Alarm> alarm_;
  // Held by a thread that starts an operation off the loop, since the
  // operation's event may come before the call that started it has returned.
  Mutex handing_over_;

  Tag arrived_{this, [this](bool ok) { OnArrived(ok); }};
  Tag read_{this, [this](bool ok) { OnRead(ok); }};
  Tag written_{this, [this](bool ok) { OnWritten(ok); }};
  Tag worked_{this, [this](bool) { OnWorked(); }};
  Tag ended_{this, [this](bool) { stop_.request_stop(); }};
  Tag sent_{this, [this](bool) { OnSent(); }};
};

}  // namespace

void ListenForRpc(RpcSource& source, EventLoop& loop) {
  loop.Add(std::make_unique<RpcHandler>(source, loop));
}

}  // namespace rowcall
