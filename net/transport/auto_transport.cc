#include "net/transport/auto_transport.h"

#include <poll.h>

#include <atomic>
#include <list>
#include <optional>
#include <utility>

#include "core/base/status.h"
#include "core/base/worker_pool.h"
#include "net/transport/direct_transport.h"
#include "net/transport/grpc_transport.h"

namespace rowcall {
namespace {

// Silence may be a proxy that will never answer, or a server that is paused.
// So gRPC is then tried beside the direct connection, not in its place.
constexpr std::chrono::milliseconds kSilence{100};

// Tries the two transports, and then stands for the first that is writable.
class AutoStream final : public Stream {
 public:
  AutoStream(Endpoint endpoint, DirectTransport& direct, Transport& grpc,
             Listener& listener)
      : endpoint_(std::move(endpoint)),
        grpc_transport_(grpc),
        listener_(listener),
        direct_(direct.Open(endpoint_, from_direct_)) {}

  bool Write(codec::Message message) override {
    return chosen_->Write(std::move(message));
  }
  void Listen() override {
    if (chosen_ != nullptr) chosen_->Listen();
  }
  void Abandon() override {
    Drop(direct_);
    Drop(grpc_);
  }
  std::string_view transport() const override { return chosen_->transport(); }

  bool over() const { return direct_ == nullptr && grpc_ == nullptr; }

  void Tick(Clock::time_point now) {
    if (chosen_ == nullptr && direct_ != nullptr &&
        now >= direct_->connected().value_or(now) + kSilence) {
      TryGrpc();
    }
  }

 private:
  // Hears one of the two inner streams.
  struct Relay final : Listener {
    Relay(AutoStream& outer, bool is_direct)
        : outer(outer), is_direct(is_direct) {}

    void OnWritable() override {
      if (outer.chosen_ == nullptr) outer.Choose(is_direct);
      outer.listener_.OnWritable();
    }
    void FindRooms(Piece head, size_t from, std::vector<Room>& rooms) override {
      outer.listener_.FindRooms(head, from, rooms);
    }
    void OnMessage(const codec::Received& message) override {
      if (outer.chosen_ == nullptr) outer.Choose(is_direct);
      outer.listener_.OnMessage(message);
    }
    void OnClosed(const absl::Status& why) override {
      outer.OnClosed(is_direct, why);
    }

    AutoStream& outer;
    const bool is_direct;
  };

  template <typename Inner>
  static void Drop(Inner*& stream) {
    if (stream != nullptr) std::exchange(stream, nullptr)->Abandon();
  }

  void TryGrpc() {
    if (grpc_ != nullptr || !Dialer::CheckNotForked().ok()) return;
    grpc_ = grpc_transport_.Open(endpoint_, from_grpc_);
  }

  void Choose(bool direct) {
    chosen_ = direct ? direct_ : grpc_;
    direct ? Drop(grpc_) : Drop(direct_);
  }

  void OnClosed(bool direct, absl::Status why) {
    if (direct) {
      direct_ = nullptr;
      if (chosen_ == nullptr && absl::IsUnimplemented(why)) {
        why = Dialer::CheckNotForked();
        if (why.ok()) return TryGrpc();
      }
    } else {
      grpc_ = nullptr;
    }
    Abandon();
    listener_.OnClosed(why);
  }

  const Endpoint endpoint_;
  Transport& grpc_transport_;
  Listener& listener_;
  Relay from_direct_{*this, /*is_direct=*/true};
  Relay from_grpc_{*this, /*is_direct=*/false};
  DirectStream* direct_;
  Stream* grpc_ = nullptr;
  Stream* chosen_ = nullptr;
};

// No call can wait for both gRPC's queue and other sockets. While any stream
// uses gRPC, the caller therefore waits for that queue, and a thread interrupts
// it when a direct stream has an event. That costs a thread switch, but only
// while a cluster has servers of both kinds.
class AutoTransport final : public Transport {
 public:
  AutoTransport(const Dialer& dialer, Epoll epoll)
      : direct_(dialer, std::move(epoll)), grpc_(NewGrpcTransport(dialer)) {}

  ~AutoTransport() override { direct_.epoll().Wake(); }  // For `watcher_`.

  Stream* Open(const Endpoint& endpoint, Stream::Listener& listener) override {
    return &streams_.emplace_back(endpoint, direct_, *grpc_, listener);
  }

  bool Wait(Clock::duration patience) override {
    if (grpc_->empty()) return WaitFor(direct_, patience);
    if (!watching_.load()) {
      // The two take turns, so that a busy one cannot starve the other.
      if ((last_ == &direct_ && WaitFor(*grpc_, {})) || WaitFor(direct_, {})) {
        return true;
      }
      Watch();
    }
    return WaitFor(*grpc_, patience);
  }

  void Dispatch() override { last_->Dispatch(); }

  void Tick(Clock::time_point now) override {
    direct_.Tick(now);
    streams_.remove_if(std::mem_fn(&AutoStream::over));
    for (AutoStream& stream : streams_) stream.Tick(now);
  }

 private:
  bool WaitFor(Transport& transport, Clock::duration patience) {
    last_ = &transport;
    return transport.Wait(patience);
  }

  void Watch() {
    watching_ = true;
    if (!watcher_) watcher_.emplace(1);
    watcher_->Post([this] {
      pollfd sockets{.fd = direct_.epoll().descriptor(), .events = POLLIN};
      poll(&sockets, 1, /*timeout=*/-1);
      watching_ = false;
      grpc_->Interrupt();
    });
  }

  DirectTransport direct_;
  const std::unique_ptr<GrpcTransport> grpc_;
  std::list<AutoStream> streams_;
  Transport* last_ = nullptr;  // The one that was waited for.
  std::atomic<bool> watching_ = false;
  std::optional<WorkerPool> watcher_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Transport>> NewAutoTransport(
    const Dialer& dialer) {
  ASSIGN_OR_RETURN(Epoll epoll, Epoll::Create());
  return std::make_unique<AutoTransport>(dialer, std::move(epoll));
}

}  // namespace rowcall
