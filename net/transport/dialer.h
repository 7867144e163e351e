// Client connections, for the shard service and the public one alike.

#ifndef ROWCALL_NET_TRANSPORT_DIALER_H_
#define ROWCALL_NET_TRANSPORT_DIALER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "net/transport/address.h"
#include "rowcall/credentials.h"

namespace google::protobuf {
class MessageLite;
}

namespace grpc {
class Channel;
class ChannelCredentials;
class ClientContext;
}  // namespace grpc

namespace rowcall {

class TokenFile;

// Opens connections with one set of credentials. Thread-safe.
class Dialer {
 public:
  // Fails if a file cannot be read.
  static absl::StatusOr<Dialer> Create(const Credentials& credentials);

  // Fails in a process that was forked while gRPC was running. gRPC's threads
  // are gone there, and its sockets are the parent's, so nothing may be
  // dialled.
  static absl::Status CheckNotForked();

  // A channel with a connection of its own, no limit on reply size and quick
  // reconnects. `authority` is the HOST:PORT that `address` was resolved from.
  std::shared_ptr<grpc::Channel> Dial(const std::string& address,
                                      const std::string& authority) const;

  // Makes one RPC on a connection of its own, and waits for it.
  absl::Status Call(const Endpoint& server, const char* method,
                    const google::protobuf::MessageLite& request,
                    google::protobuf::MessageLite& response,
                    absl::Time deadline) const;

  // The bearer token, as its file has it now; empty if there is none.
  std::string Token() const;
  // Adds that token to a call.
  void Authorize(grpc::ClientContext& context) const;

 private:
  std::string server_name_;
  std::string token_;
  std::shared_ptr<TokenFile> tokens_;  // Null without a token file.
  std::shared_ptr<grpc::ChannelCredentials> transport_;
};

}  // namespace rowcall

#endif  // ROWCALL_NET_TRANSPORT_DIALER_H_
