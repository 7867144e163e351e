#ifndef ROWCALL_SERVER_BLOCKING_SERVICE_H_
#define ROWCALL_SERVER_BLOCKING_SERVICE_H_

#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/method_handler.h>
#include <grpcpp/support/sync_stream.h>

namespace rowcall {

// A service put together from functions, for gRPC's own protocols. Each call
// blocks one of gRPC's threads. Method names must be static.
class BlockingService : public grpc::Service {
 public:
  template <typename In, typename Out, typename Function>
  void AddUnary(const char* name, Function function) {
    Add(name, Method::NORMAL_RPC,
        new grpc::internal::RpcMethodHandler<Service, In, Out>(
            [function](Service*, grpc::ServerContext*, const In* in, Out* out) {
              return function(*in, *out);
            },
            this));
  }

  template <typename In, typename Out, typename Function>
  void AddServerStream(const char* name, Function function) {
    Add(name, Method::SERVER_STREAMING,
        new grpc::internal::ServerStreamingHandler<Service, In, Out>(
            [function](Service*, grpc::ServerContext* context, const In* in,
                       grpc::ServerWriter<Out>* writer) {
              return function(*context, *in, *writer);
            },
            this));
  }

  template <typename In, typename Out, typename Function>
  void AddStream(const char* name, Function function) {
    Add(name, Method::BIDI_STREAMING,
        new grpc::internal::BidiStreamingHandler<Service, In, Out>(
            [function](Service*, grpc::ServerContext* context,
                       grpc::ServerReaderWriter<Out, In>* stream) {
              return function(*context, *stream);
            },
            this));
  }

 private:
  using Method = grpc::internal::RpcServiceMethod;

  // The service owns the method, and the method the handler.
  void Add(const char* name, Method::RpcType type,
           grpc::internal::MethodHandler* handler) {
    AddMethod(new Method(name, type, handler));
  }
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_BLOCKING_SERVICE_H_
