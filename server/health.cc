#include "server/health.h"

#include <grpcpp/server_builder.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <string>

#include "grpc/health/v1/health.pb.h"
#include "server/blocking_service.h"

namespace rowcall {
namespace {

using Question = grpc::health::v1::HealthCheckRequest;
using Answer = grpc::health::v1::HealthCheckResponse;

// Each takes a thread, and needs no credentials.
constexpr int kMaxWatches = 512;

class HealthImpl : public Health {
 public:
  void AddTo(grpc::ServerBuilder& builder) override {
    BlockingService& service = services_.emplace_back();
    service.AddUnary<Question, Answer>(
        "/grpc.health.v1.Health/Check",
        [this](const Question& question, Answer& answer) {
          return Check(question.service(), answer);
        });
    service.AddServerStream<Question, Answer>(
        "/grpc.health.v1.Health/Watch",
        [this](grpc::ServerContext& context, const Question& question,
               grpc::ServerWriter<Answer>& writer) {
          return Watch(context, question.service(), writer);
        });
    builder.RegisterService(&service);
  }

  void SetReady(bool ready) override {
    const std::scoped_lock lock(mutex_);
    ready_ = ready;
    changed_.notify_all();
  }

  void EndWatches() override {
    const std::scoped_lock lock(mutex_);
    ending_ = true;
    changed_.notify_all();
  }

 private:
  Answer::ServingStatus StatusOf(const std::string& service) const {
    if (service == "liveness") return Answer::SERVING;
    if (service.empty() || service == "rowcall.v1.EmbeddingService" ||
        service == "rowcall.v1.ShardService") {
      return ready_ ? Answer::SERVING : Answer::NOT_SERVING;
    }
    return Answer::SERVICE_UNKNOWN;
  }

  grpc::Status Check(const std::string& service, Answer& answer) {
    const std::scoped_lock lock(mutex_);
    answer.set_status(StatusOf(service));
    if (answer.status() != Answer::SERVICE_UNKNOWN) return grpc::Status::OK;
    return {grpc::StatusCode::NOT_FOUND,
            R"(no such service; ask for "" (readiness) or "liveness")"};
  }

  grpc::Status Watch(grpc::ServerContext& context, const std::string& service,
                     grpc::ServerWriter<Answer>& writer) {
    std::unique_lock lock(mutex_);
    if (watches_ == kMaxWatches) {
      // Any other code would make a client's load balancer shun this server.
      return {grpc::StatusCode::UNIMPLEMENTED, "too many watches; use Check"};
    }
    ++watches_;
    std::optional<Answer::ServingStatus> sent;
    bool cancelled = false;
    while (!cancelled && !(ending_ && sent == StatusOf(service))) {
      changed_.wait_for(lock, std::chrono::seconds(1),
                        [&] { return ending_ || sent != StatusOf(service); });
      Answer answer;
      answer.set_status(StatusOf(service));
      lock.unlock();
      if (sent != answer.status()) writer.Write(answer);
      sent = answer.status();
      cancelled = context.IsCancelled();
      lock.lock();
    }
    --watches_;
    return {grpc::StatusCode::UNAVAILABLE, "the server is stopping"};
  }

  std::deque<BlockingService> services_;  // A service can have only one server.

  std::mutex mutex_;
  std::condition_variable changed_;
  bool ready_ = false;
  bool ending_ = false;
  int watches_ = 0;
};

}  // namespace

std::unique_ptr<Health> Health::Create() {
  return std::make_unique<HealthImpl>();
}

}  // namespace rowcall
