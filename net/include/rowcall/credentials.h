#ifndef ROWCALL_CREDENTIALS_H_
#define ROWCALL_CREDENTIALS_H_

#include <string>

namespace rowcall {

// How a caller proves itself and checks servers. Files are read again when
// they change.
struct Credentials {
  std::string tls_ca_file;    // Turns TLS on.
  std::string tls_cert_file;  // With `tls_key_file`, for mutual TLS.
  std::string tls_key_file;
  std::string tls_server_name;  // To expect in place of a target's host.
  std::string token_file;       // Its first token is sent as a bearer token.
  std::string token;            // In place of `token_file`.
};

}  // namespace rowcall

#endif  // ROWCALL_CREDENTIALS_H_
