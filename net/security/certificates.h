// TLS files, for both ends of a connection.

#ifndef ROWCALL_NET_SECURITY_CERTIFICATES_H_
#define ROWCALL_NET_SECURITY_CERTIFICATES_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace grpc::experimental {
class CertificateProviderInterface;
}

namespace rowcall {

// PEM files; an empty name means none.
struct CertificateFiles {
  std::string ca;
  std::string cert;
  std::string key;
};

// A provider that reads the files again every second. Checks them first, since
// gRPC would only fail each handshake without saying why.
absl::StatusOr<
    std::shared_ptr<grpc::experimental::CertificateProviderInterface>>
WatchCertificates(const CertificateFiles& files);

// When the first certificate in a file stops being valid.
absl::StatusOr<absl::Time> CertificateExpiry(const std::string& path);

}  // namespace rowcall

#endif  // ROWCALL_NET_SECURITY_CERTIFICATES_H_
