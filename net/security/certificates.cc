#include "net/security/certificates.h"

#include <grpcpp/security/tls_certificate_provider.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <ctime>
#include <memory>
#include <string_view>

#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// Without this, OpenSSL would prompt on the terminal for an encrypted key.
int NoPassword(char*, int, int, void*) { return 0; }

template <typename T>
absl::StatusOr<Owned<T>> ReadPem(const std::string& path, std::string_view what,
                                 T* (*read)(BIO*, T**, pem_password_cb*, void*),
                                 void (*release)(T*)) {
  const Owned<BIO> file(BIO_new_file(path.c_str(), "r"), BIO_vfree);
  absl::Status status;
  if (!file) {
    status = ErrnoError("TLS file " + Quote(path));
  } else if (T* object = read(file.get(), nullptr, NoPassword, nullptr)) {
    return Owned<T>(object, release);
  } else {
    status = InvalidArgument("TLS file {} holds no {} in PEM format",
                             Quote(path), what);
  }
  ERR_clear_error();  // Or gRPC would find it on this thread later.
  return status;
}

absl::StatusOr<Owned<X509>> ReadCertificate(const std::string& path) {
  return ReadPem(path, "certificate", PEM_read_bio_X509, X509_free);
}

absl::Status Check(const CertificateFiles& files) {
  if (!files.ca.empty()) RETURN_IF_ERROR(ReadCertificate(files.ca).status());
  if (files.cert.empty() != files.key.empty()) {
    return InvalidArgument(
        "a TLS certificate and its key go together; only {} was given",
        Quote(files.cert + files.key));
  }
  if (files.cert.empty()) return absl::OkStatus();

  ASSIGN_OR_RETURN(const auto certificate, ReadCertificate(files.cert));
  ASSIGN_OR_RETURN(const auto key,
                   ReadPem(files.key, "unencrypted private key",
                           PEM_read_bio_PrivateKey, EVP_PKEY_free));
  if (X509_check_private_key(certificate.get(), key.get()) != 1) {
    ERR_clear_error();
    return InvalidArgument("TLS key {} is not the key of certificate {}",
                           Quote(files.key), Quote(files.cert));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<
    std::shared_ptr<grpc::experimental::CertificateProviderInterface>>
WatchCertificates(const CertificateFiles& files) {
  RETURN_IF_ERROR(Check(files));
  return std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
      files.key, files.cert, files.ca, /*refresh_interval_sec=*/1);
}

absl::StatusOr<absl::Time> CertificateExpiry(const std::string& path) {
  ASSIGN_OR_RETURN(const auto certificate, ReadCertificate(path));
  std::tm time{};
  if (ASN1_TIME_to_tm(X509_get0_notAfter(certificate.get()), &time) != 1) {
    return InvalidArgument("certificate {} has no valid end date", Quote(path));
  }
  return absl::FromTM(time, absl::UTCTimeZone());
}

}  // namespace rowcall
