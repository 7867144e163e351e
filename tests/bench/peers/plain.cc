#include <grpcpp/grpcpp.h>

#include "core/base/status.h"
#include "plain.grpc.pb.h"
#include "tests/bench/peers/caller.h"
#include "tests/bench/peers/servers.h"

namespace rowcall::bench {
namespace {

class Service : public Plain::Service {
 public:
  Service(std::span<const float> table, size_t dim)
      : table_(table), dim_(dim) {}

  grpc::Status Lookup(grpc::ServerContext*, const PlainRequest* request,
                      PlainResponse* response) override {
    auto& values = *response->mutable_values();
    values.Reserve(request->ids_size() * static_cast<int>(dim_));
    for (const int64_t id : request->ids()) {
      const float* row = &table_[id * dim_];
      values.Add(row, row + dim_);
    }
    return grpc::Status::OK;
  }

 private:
  std::span<const float> table_;
  size_t dim_;
};

}  // namespace

absl::Status ServePlain(int port, std::span<const float> table, size_t dim) {
  Service service(table, dim);
  grpc::ServerBuilder builder;
  builder.AddListeningPort(fmt::format("127.0.0.1:{}", port),
                           grpc::InsecureServerCredentials());
  const auto server = builder.RegisterService(&service).BuildAndStart();
  if (server == nullptr) return Unavailable("cannot listen on port {}", port);
  server->Wait();
  return absl::OkStatus();
}

Caller PlainCaller(int port, size_t dim) {
  return [=](Loop& loop, std::span<Call> calls) {
    // A connection for each thread.
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    const auto stub = Plain::NewStub(grpc::CreateCustomChannel(
        fmt::format("127.0.0.1:{}", port), grpc::InsecureChannelCredentials(),
        arguments));

    Call& call = calls[0];
    PlainRequest request;
    PlainResponse response;
    Reply reply{.results = {{}}};
    while (loop.Next(call)) {
      const std::span<const int64_t> ids = call.request.queries[0].ids;
      request.mutable_ids()->Assign(ids.begin(), ids.end());
      grpc::ClientContext context;
      const grpc::Status status = stub->Lookup(&context, request, &response);
      if (!status.ok()) return Unavailable("{}", status.error_message());
      const std::span values(response.values().data(), response.values_size());
      ASSIGN_OR_RETURN(
          reply.results[0].values,
          Tensor::Borrow(DType::kFloat32, {call.ids, static_cast<int64_t>(dim)},
                         std::as_bytes(values)));
      loop.Done(call, &reply);
    }
    return absl::OkStatus();
  };
}

}  // namespace rowcall::bench
