#ifndef ROWCALL_SERVER_SERVICES_AUTHENTICATOR_H_
#define ROWCALL_SERVER_SERVICES_AUTHENTICATOR_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "net/security/token_file.h"
#include "server/options.h"

namespace grpc {
class ServerContext;
class ServerCredentials;
}  // namespace grpc

namespace rowcall {

// A token can be revoked while its stream is open, so streams ask this often.
inline constexpr std::chrono::seconds kAuthorizationInterval{1};

// Decides who may call. Certificates and tokens follow their files within
// about a second. Thread-safe.
class Authenticator {
 public:
  static absl::StatusOr<std::unique_ptr<Authenticator>> Create(
      const SecurityOptions& options);

  // For the listening port. The handshake turns away a wrong certificate but
  // not a missing one, so that health checks need none.
  const std::shared_ptr<grpc::ServerCredentials>& credentials() const {
    return credentials_;
  }

  // What a caller has shown.
  struct Proof {
    std::string_view token;
    bool has_certificate = false;
  };

  // UNAUTHENTICATED unless the caller has shown all that is required. Every
  // method but the health checks must ask.
  absl::Status Authorize(const Proof& proof);
  absl::Status Authorize(const grpc::ServerContext& context);

  int64_t refusals() const { return refusals_.load(); }

 private:
  Authenticator() = default;

  absl::Status Check(const Proof& proof) const;

  std::shared_ptr<grpc::ServerCredentials> credentials_;
  bool require_client_cert_ = false;
  std::unique_ptr<TokenFile> tokens_;  // Null if none is required.
  std::atomic<int64_t> refusals_ = 0;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_SERVICES_AUTHENTICATOR_H_
