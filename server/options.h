#ifndef ROWCALL_SERVER_OPTIONS_H_
#define ROWCALL_SERVER_OPTIONS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "core/partition/partition.h"
#include "core/storage/disk/disk.h"
#include "flags/table_flags.h"
#include "rowcall/description.h"
#include "rowcall/router.h"

namespace rowcall {

// How a server follows a repository.
struct VersionOptions {
  absl::Duration poll_interval = absl::Milliseconds(100);
  // How long a replaced version still answers. Longer than peers' reports last.
  absl::Duration grace_period = absl::Seconds(5);
  int64_t memory_limit =
      0;  // Bytes for all versions and the cache; 0 for no limit.
};

struct SecurityOptions {
  std::string tls_cert_file;  // With `tls_key_file`, turns TLS on.
  std::string tls_key_file;
  std::string tls_ca_file;      // Signs peers' and callers' certificates.
  std::string tls_server_name;  // To expect of peers in place of their host.
  bool require_client_cert = false;
  std::string token_file;
};

// The memory that a server takes apart from its tables and its requests.
inline constexpr int64_t kProcessBytes = int64_t{64} << 20;

struct ServerOptions {
  // At most one of the two. A server with neither is a gateway.
  flags::TableFlags tables;
  std::string repository;

  std::string listen = "127.0.0.1:7400";
  std::string health_listen;   // Empty for none.
  std::string metrics_listen;  // Empty for no metrics.
  bool hot_ids = true;         // Whether to sample and count ids.
  Placement placement;
  std::vector<std::string> peers;
  // For routers' streams to this server, and for its own to its peers.
  Router::TransportMode transport = Router::TransportMode::kAuto;

  Limits limits;
  int64_t max_request_bytes = int64_t{128} << 20;
  int64_t max_calls_in_flight = 1024;
  int64_t max_bytes_in_flight = int64_t{1} << 30;
  // A caller that takes no bytes of its replies for this long is cut off, as is
  // one that stops in the middle of a large request.
  absl::Duration write_timeout = absl::Seconds(10);
  // After this long, callers are asked to connect again; 0 for never.
  absl::Duration max_connection_age;
  int threads = 1;

  // How long to go on answering after SIGTERM, while callers move away.
  absl::Duration drain_time = absl::Milliseconds(500);

  DiskOptions disk;
  VersionOptions versions;
  SecurityOptions security;

  Credentials PeerCredentials() const {
    if (peers.empty()) return {};
    return {.tls_ca_file = security.tls_ca_file,
            .tls_cert_file = security.tls_cert_file,
            .tls_key_file = security.tls_key_file,
            .tls_server_name = security.tls_server_name,
            .token_file = security.token_file};
  }

  bool OffersDirect() const {
    return transport == Router::TransportMode::kAuto &&
           security.tls_cert_file.empty();
  }
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_OPTIONS_H_
