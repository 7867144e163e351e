#include "server/services/authenticator.h"

#include <grpc/grpc_security_constants.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <grpcpp/server_context.h>
#include <openssl/crypto.h>

#include <string_view>

#include "absl/strings/match.h"
#include "core/base/status.h"
#include "net/security/certificates.h"

namespace rowcall {
namespace {

bool HasCertificate(const grpc::ServerContext& context) {
  const auto auth = context.auth_context();
  return auth != nullptr &&
         !auth->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME).empty();
}

// Empty if the call has none.
std::string_view BearerToken(const grpc::ServerContext& context) {
  constexpr std::string_view kScheme = "Bearer ";
  const auto header = context.client_metadata().find("authorization");
  if (header == context.client_metadata().end()) return {};
  const std::string_view value(header->second.data(), header->second.size());
  if (!absl::StartsWithIgnoreCase({value.data(), value.size()},
                                  {kScheme.data(), kScheme.size()})) {
    return {};
  }
  return value.substr(kScheme.size());
}

// Takes no longer for a near miss than for a wide one.
bool IsOneOf(std::string_view token, const TokenFile::Tokens& tokens) {
  bool found = false;
  for (const std::string& known : tokens) {
    found |= known.size() == token.size() &&
             CRYPTO_memcmp(known.data(), token.data(), token.size()) == 0;
  }
  return found;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Authenticator>> Authenticator::Create(
    const SecurityOptions& options) {
  std::unique_ptr<Authenticator> authenticator(new Authenticator);
  authenticator->require_client_cert_ = options.require_client_cert;
  if (!options.token_file.empty()) {
    ASSIGN_OR_RETURN(authenticator->tokens_,
                     TokenFile::Open(options.token_file));
  }
  if (options.tls_cert_file.empty()) {
    authenticator->credentials_ = grpc::InsecureServerCredentials();
    return authenticator;
  }

  ASSIGN_OR_RETURN(const auto provider,
                   WatchCertificates({.ca = options.tls_ca_file,
                                      .cert = options.tls_cert_file,
                                      .key = options.tls_key_file}));
  grpc::experimental::TlsServerCredentialsOptions tls(provider);
  tls.watch_identity_key_cert_pairs();
  if (options.require_client_cert) {
    tls.watch_root_certs();
    tls.set_cert_request_type(GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  authenticator->credentials_ = grpc::experimental::TlsServerCredentials(tls);
  return authenticator;
}

absl::Status Authenticator::Authorize(const grpc::ServerContext& context) {
  return Authorize(
      {.token = BearerToken(context),
       .has_certificate = require_client_cert_ && HasCertificate(context)});
}

absl::Status Authenticator::Authorize(const Proof& proof) {
  absl::Status status = Check(proof);
  if (!status.ok()) ++refusals_;
  return status;
}

absl::Status Authenticator::Check(const Proof& proof) const {
  if (require_client_cert_ && !proof.has_certificate) {
    return Unauthenticated(
        "this server requires a client certificate, and the call came "
        "without one");
  }
  if (tokens_ == nullptr) return absl::OkStatus();
  if (proof.token.empty()) {
    return Unauthenticated(
        "this server requires a token; send it as \"authorization: Bearer "
        "TOKEN\"");
  }
  if (!IsOneOf(proof.token, *tokens_->Current())) {
    return Unauthenticated("the token is not in this server's token file");
  }
  return absl::OkStatus();
}

}  // namespace rowcall
