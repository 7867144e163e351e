#include "net/transport/dialer.h"

#include <grpc/grpc.h>
#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>

#include "absl/strings/ascii.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "net/security/certificates.h"
#include "net/security/token_file.h"

namespace rowcall {
namespace {

std::atomic<bool> grpc_ran_at_fork = false;
std::atomic<bool> inherited_grpc = false;

void WatchForForks() {
  [[maybe_unused]] static const int watching =
      pthread_atfork([] { grpc_ran_at_fork = grpc_is_initialized() != 0; },
                     nullptr, [] { inherited_grpc = grpc_ran_at_fork.load(); });
}

}  // namespace

absl::Status Dialer::CheckNotForked() {
  if (!inherited_grpc) return absl::OkStatus();
  return FailedPrecondition(
      "this needs gRPC, which does not work in a process that was forked while "
      "a Router was connected; use the Router only after forking, or start "
      "workers by spawning them");
}

absl::StatusOr<Dialer> Dialer::Create(const Credentials& credentials) {
  WatchForForks();
  Dialer dialer;
  dialer.token_ = Trim(credentials.token);
  if (!std::ranges::all_of(dialer.token_, absl::ascii_isprint)) {
    return InvalidArgument("a token must be printable ASCII characters");
  }
  if (!credentials.token.empty() && !credentials.token_file.empty()) {
    return InvalidArgument("give a token or a token file, not both");
  }
  dialer.server_name_ = credentials.tls_server_name;
  if (!credentials.token_file.empty()) {
    ASSIGN_OR_RETURN(dialer.tokens_, TokenFile::Open(credentials.token_file));
  }
  if (credentials.tls_ca_file.empty()) {
    if (!credentials.tls_cert_file.empty() ||
        !credentials.tls_key_file.empty() ||
        !credentials.tls_server_name.empty()) {
      return InvalidArgument(
          "TLS settings were given without a CA file, which turns TLS on; "
          "name the file that signed the servers' certificates");
    }
    dialer.transport_ = grpc::InsecureChannelCredentials();
    return dialer;
  }
  RETURN_IF_ERROR(CheckNotForked());
  ASSIGN_OR_RETURN(const auto provider,
                   WatchCertificates({.ca = credentials.tls_ca_file,
                                      .cert = credentials.tls_cert_file,
                                      .key = credentials.tls_key_file}));
  grpc::experimental::TlsChannelCredentialsOptions options;
  options.set_certificate_provider(provider);
  options.watch_root_certs();
  if (!credentials.tls_cert_file.empty())
    options.watch_identity_key_cert_pairs();
  dialer.transport_ = grpc::experimental::TlsCredentials(options);
  return dialer;
}

std::shared_ptr<grpc::Channel> Dialer::Dial(
    const std::string& address, const std::string& authority) const {
  grpc::ChannelArguments arguments;
  // The authority is also the name that the server's certificate must bear.
  if (const std::string& name = server_name_.empty() ? authority : server_name_;
      !name.empty()) {
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, name);
  }
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetMaxReceiveMessageSize(-1);
  // A smaller buffer splits messages, and each split costs a window update.
  arguments.SetInt(GRPC_ARG_TCP_MIN_READ_CHUNK_SIZE, 8 << 10);

  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // Despite its name, the time that one attempt gets. Over the default 20 s,
  // TCP's own backoff would notice a healed partition many seconds late.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 2000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  return grpc::CreateCustomChannel(address, transport_, arguments);
}

absl::Status Dialer::Call(const Endpoint& server, const char* method,
                          const google::protobuf::MessageLite& request,
                          google::protobuf::MessageLite& response,
                          absl::Time deadline) const {
  using google::protobuf::MessageLite;
  grpc::Status status;
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(deadline));
  Authorize(context);

  grpc::TemplatedGenericStub<MessageLite, MessageLite> stub(
      Dial(server.address, server.target));
  const auto call = stub.PrepareUnaryCall(&context, method, request, &queue);
  call->StartCall();
  call->Finish(&response, &status, &response);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  return {static_cast<absl::StatusCode>(status.error_code()),
          status.error_message()};
}

std::string Dialer::Token() const {
  return tokens_ ? tokens_->Current()->front() : token_;
}

void Dialer::Authorize(grpc::ClientContext& context) const {
  if (const std::string token = Token(); !token.empty()) {
    context.AddMetadata("authorization", "Bearer " + token);
  }
}

}  // namespace rowcall
