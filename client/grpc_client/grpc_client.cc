#include "client/grpc_client/grpc_client.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <thread>

#include "core/base/mutex.h"
#include "core/base/status.h"
#include "grpcpp/channel.h"
#include "grpcpp/completion_queue.h"
#include "net/codec/description_codec.h"
#include "net/codec/error_details.h"
#include "net/codec/lookup_client_codec.h"
#include "net/transport/dialer.h"
#include "rowcall/v1/embedding.grpc.pb.h"

namespace rowcall {
namespace {

struct Connection {
  std::string target;
  std::shared_ptr<grpc::Channel> channel;
  std::unique_ptr<v1::EmbeddingService::Stub> stub;
};

Connection Connect(const Dialer& dialer, const std::string& target) {
  auto channel = dialer.Dial(target, target);
  return {target, channel, v1::EmbeddingService::NewStub(channel)};
}

// A thread with a queue and connections of its own.
struct Poller {
  std::vector<Connection> connections;
  grpc::CompletionQueue queue;
  std::thread thread;
};

// Chooses the target for each attempt of one RPC. A failure may be that of an
// old connection, not of its server: the channel was backing off, or the
// connection ended under the call. So when every target has failed, those are
// tried again on new connections.
class Failover {
 public:
  Failover(const Dialer& dialer, Poller& poller, size_t first,
           absl::Duration timeout, std::stop_token stop)
      : dialer_(dialer),
        poller_(poller),
        first_(first),
        deadline_(absl::Now() + timeout),
        stop_(std::move(stop)) {}

  // Readies context() and stub() for the next attempt.
  void Begin() {
    on_stop_.reset();
    context_.emplace();
    context_->set_deadline(absl::ToChronoTime(deadline_));
    on_stop_.emplace(stop_, [this] { context_->TryCancel(); });
    dialer_.Authorize(*context_);
    if (const size_t count = poller_.connections.size(); failures_ >= count) {
      fresh_ = Connect(dialer_, again_[failures_ - count]);
      return;
    }
    state_ = connection().channel->GetState(false);
    if (state_ == GRPC_CHANNEL_TRANSIENT_FAILURE) {
      again_.push_back(connection().target);
    }
  }

  // Records the attempt's outcome, and says whether to make another.
  bool End(const grpc::Status& outcome) {
    const absl::Status status(
        static_cast<absl::StatusCode>(outcome.error_code()),
        outcome.error_message());
    if (absl::IsDeadlineExceeded(status)) {
      status_ = Annotate(status, connection().target);
      return false;
    }
    // A gRPC server that is shutting down cancels the RPCs that arrive while it
    // closes the connection. Another attempt makes a new connection, so it is
    // worth making even with a single target.
    if (absl::IsCancelled(status) && !stop_.stop_requested()) {
      status_ = Unavailable("{} is shutting down", connection().target);
      if (!fresh_) again_.push_back(connection().target);
      return MoveOn();
    }
    if (!absl::IsUnavailable(status)) {
      status_ = codec::ExplainUnknownValue(status);
      return false;
    }
    // The server has tried every replica already, so asking the next one would
    // only multiply the load on a cluster in trouble.
    if (context_->GetServerTrailingMetadata().contains(
            "grpc-retry-pushback-ms")) {
      status_ = status;
      return false;
    }
    // What a server says of the cluster is more use than a failure to connect.
    if (connection().channel->GetState(false) == GRPC_CHANNEL_READY) {
      status_ = status;
      answered_ = true;
      return MoveOn();
    }
    // The connection ended under the call, as one does that has grown too old.
    if (!fresh_ && state_ == GRPC_CHANNEL_READY) {
      again_.push_back(connection().target);
    }
    if (!answered_ && !fresh_) {
      unreachable_ += (unreachable_.empty() ? "" : ", ") + connection().target;
      status_ = Annotate(status, "cannot reach " + unreachable_);
    }
    return MoveOn();
  }

  grpc::ClientContext* context() { return &*context_; }
  v1::EmbeddingService::Stub& stub() const { return *connection().stub; }
  grpc::CompletionQueue* queue() const { return &poller_.queue; }
  const absl::Status& status() const { return status_; }

 private:
  bool MoveOn() {
    return ++failures_ < poller_.connections.size() + again_.size();
  }

  const Connection& connection() const {
    if (fresh_) return *fresh_;
    return poller_
        .connections[(first_ + failures_) % poller_.connections.size()];
  }

  const Dialer& dialer_;
  Poller& poller_;
  const size_t first_;
  const absl::Time deadline_;
  const std::stop_token stop_;
  size_t failures_ = 0;
  grpc_connectivity_state state_ = GRPC_CHANNEL_IDLE;  // Before the attempt.
  bool answered_ = false;
  std::vector<std::string> again_;  // Targets for the second round.
  std::optional<Connection> fresh_;
  std::string unreachable_;
  absl::Status status_;
  std::optional<grpc::ClientContext> context_;
  std::optional<std::stop_callback<std::function<void()>>> on_stop_;
};

struct AsyncLookup {
  Failover failover;
  Request request;
  Client::Callback done;
  v1::LookupRequest message;
  v1::LookupResponse response;
  grpc::Status outcome;
};

// The GrpcClient. It deals RPCs to its pollers and targets in turn.
class StubClient : public GrpcClient {
 public:
  StubClient(Dialer dialer, const Options& options)
      : dialer_(std::move(dialer)),
        describe_timeout_(options.describe_timeout),
        pollers_(options.threads) {
    for (Poller& poller : pollers_) {
      for (const std::string& target : options.targets) {
        poller.connections.push_back(Connect(dialer_, target));
      }
    }
  }

  ~StubClient() override {
    {
      const MutexLock lock(mutex_);
      while (running_ > 0) mutex_.Wait(idle_);
    }
    for (Poller& poller : pollers_) {
      poller.queue.Shutdown();
      if (poller.thread.joinable()) poller.thread.join();
    }
  }

  absl::StatusOr<Reply> Lookup(const Request& request) override {
    v1::LookupRequest message;
    RETURN_IF_ERROR(EncodeLookup(request, message));
    v1::LookupResponse response;
    Failover failover = NextFailover(request.timeout, request.stop);
    do {
      failover.Begin();
    } while (failover.End(
        failover.stub().Lookup(failover.context(), message, &response)));
    RETURN_IF_ERROR(failover.status());
    return DecodeLookup(request, response);
  }

  void LookupAsync(Request request, Callback done) override {
    {
      // A thread that polls its queue takes blocking callers' replies and has
      // to wake them, so there is none until one is needed.
      const MutexLock lock(mutex_);
      ++running_;
      for (Poller& poller : pollers_) {
        if (poller.thread.joinable()) break;
        poller.thread = std::thread([this, &poller] { Poll(poller.queue); });
      }
    }
    // Failover cannot be moved, which rules out make_unique().
    std::unique_ptr<AsyncLookup> lookup(
        new AsyncLookup{NextFailover(request.timeout, request.stop),
                        std::move(request), std::move(done)});
    if (auto status = EncodeLookup(lookup->request, lookup->message);
        !status.ok()) {
      return Finish(std::move(lookup), std::move(status));
    }
    Send(std::move(lookup));
  }

  absl::StatusOr<Description> Describe() override {
    v1::DescribeResponse response;
    Failover failover = NextFailover(describe_timeout_, {});
    do {
      failover.Begin();
    } while (failover.End(
        failover.stub().Describe(failover.context(), {}, &response)));
    RETURN_IF_ERROR(failover.status());
    return codec::Decode(response);
  }

 private:
  Failover NextFailover(absl::Duration timeout, std::stop_token stop) {
    const size_t turn = turn_.fetch_add(1, std::memory_order_relaxed);
    return {dialer_, pollers_[turn % pollers_.size()], turn / pollers_.size(),
            timeout, std::move(stop)};
  }

  void Send(std::unique_ptr<AsyncLookup> lookup) {
    lookup->failover.Begin();
    AsyncLookup* tag = lookup.release();  // Poll() takes it back.
    Failover& failover = tag->failover;
    // The reader lives in the gRPC call's arena, which the context keeps.
    failover.stub()
        .AsyncLookup(failover.context(), tag->message, failover.queue())
        .release()
        ->Finish(&tag->response, &tag->outcome, tag);
  }

  void Poll(grpc::CompletionQueue& queue) {
    void* tag = nullptr;
    for (bool ok = false; queue.Next(&tag, &ok);) {
      std::unique_ptr<AsyncLookup> lookup(static_cast<AsyncLookup*>(tag));
      if (lookup->failover.End(lookup->outcome)) {
        Send(std::move(lookup));
        continue;
      }
      const absl::Status& status = lookup->failover.status();
      auto reply = status.ok() ? DecodeLookup(lookup->request, lookup->response)
                               : status;
      Finish(std::move(lookup), std::move(reply));
    }
  }

  void Finish(std::unique_ptr<AsyncLookup> lookup,
              absl::StatusOr<Reply> reply) {
    lookup->done(std::move(reply));
    lookup.reset();
    const MutexLock lock(mutex_);
    if (--running_ == 0) idle_.notify_all();
  }

  const Dialer dialer_;
  const absl::Duration describe_timeout_;
  std::deque<Poller> pollers_;
  std::atomic<size_t> turn_ = 0;

  Mutex mutex_;
  std::condition_variable idle_;
  int64_t running_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcClient>> GrpcClient::Create(
    const Options& options) {
  if (options.targets.empty() || options.threads < 1) {
    return InvalidArgument("a client needs a target and a thread");
  }
  ASSIGN_OR_RETURN(Dialer dialer, Dialer::Create(options.credentials));
  return std::make_unique<StubClient>(std::move(dialer), options);
}

}  // namespace rowcall
