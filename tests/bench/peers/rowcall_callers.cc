#include <condition_variable>
#include <mutex>
#include <string>

#include "client/grpc_client/grpc_client.h"
#include "core/base/status.h"
#include "rowcall/router.h"
#include "tests/bench/peers/caller.h"

namespace rowcall::bench {
namespace {

// Asynchronous calls, each started by the end of the one before.
class Chains {
 public:
  Chains(Client& client, Loop& loop) : client_(client), loop_(loop) {}

  absl::Status Run(std::span<Call> calls) {
    running_ = calls.size();
    for (Call& call : calls) Send(call);
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [this] { return running_ == 0; });
    return status_;
  }

 private:
  void Send(Call& call) {
    if (!loop_.Next(call)) return End(absl::OkStatus());
    client_.LookupAsync(call.request,
                        [this, &call](const absl::StatusOr<Reply>& reply) {
                          if (!reply.ok()) return End(reply.status());
                          loop_.Done(call, &*reply);
                          Send(call);
                        });
  }

  void End(const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    status_.Update(status);
    if (--running_ == 0) ended_.notify_one();
  }

  Client& client_;
  Loop& loop_;
  std::mutex mutex_;
  std::condition_variable ended_;
  size_t running_ = 0;
  absl::Status status_;
};

Caller CallerOf(std::shared_ptr<Client> client) {
  return [client = std::move(client)](Loop& loop, std::span<Call> calls) {
    if (calls.size() > 1) return Chains(*client, loop).Run(calls);
    while (loop.Next(calls[0])) {
      const absl::StatusOr<Reply> reply = client->Lookup(calls[0].request);
      if (!reply.ok()) return reply.status();
      loop.Done(calls[0], &*reply);
    }
    return absl::OkStatus();
  };
}

}  // namespace

absl::StatusOr<Caller> RouterCaller(const Router::Options& options) {
  ASSIGN_OR_RETURN(auto router, Router::Connect(options));
  return CallerOf(std::move(router));
}

absl::StatusOr<Caller> PublicCaller(const std::string& target) {
  ASSIGN_OR_RETURN(auto client, GrpcClient::Create({{target}}));
  return CallerOf(std::move(client));
}

}  // namespace rowcall::bench
