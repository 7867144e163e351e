#include "flags/shared_flags.h"

namespace rowcall::flags {

void AddCredentialFlags(CommandLine& line, Credentials* credentials) {
  line.Group("Credentials");
  line.Add("--tls-ca", "FILE", Text(&credentials->tls_ca_file),
           "Use TLS, and trust the servers that these certificates sign");
  line.Add("--tls-cert", "FILE", Text(&credentials->tls_cert_file),
           "The certificate to present");
  line.Add("--tls-key", "FILE", Text(&credentials->tls_key_file),
           "Its private key");
  line.Add("--tls-server-name", "NAME", Text(&credentials->tls_server_name),
           "The name to expect in servers' certificates, if not their host");
  line.Add("--token-file", "FILE", Text(&credentials->token_file),
           "Send its first line as a bearer token");
}

void AddTargetFlags(CommandLine& line, std::vector<std::string>* targets,
                    Credentials* credentials) {
  *targets = {kDefaultAddress};
  line.Group("Cluster");
  line.Add("--target", "HOST:PORT,...", Addresses(targets),
           "The servers to ask");
  AddCredentialFlags(line, credentials);
}

void AddLimitFlags(CommandLine& line, Limits* limits) {
  line.Add("--max-ids", "N", Integer(&limits->max_ids, 1),
           "The most ids, and the most bags, in one request");
  line.Add("--max-reply-bytes", "SIZE", Size(&limits->max_reply_bytes, 1),
           "The most bytes of values in one reply");
}

}  // namespace rowcall::flags
