#include "server/flags.h"

#include <algorithm>

#include "core/base/text.h"
#include "flags/program.h"
#include "flags/shared_flags.h"
#include "net/transport/address.h"

namespace rowcall {
namespace {

using flags::CommandLine;
using flags::UsageError;

flags::Value ShardValue(Placement* placement) {
  const auto set = [placement](std::string_view text) {
    const size_t slash = text.find('/');
    if (slash != std::string_view::npos) {
      const auto shard = ParseIntegerKey(text.substr(0, slash));
      const auto shards = ParseIntegerKey(text.substr(slash + 1));
      if (shard && shards && 0 <= *shard && *shard < *shards &&
          *shards <= kMaxShards) {
        placement->shard = static_cast<int>(*shard);
        placement->layout.shards = static_cast<int>(*shards);
        return absl::OkStatus();
      }
    }
    return InvalidArgument(
        "{} is not INDEX/COUNT with 0 <= INDEX < COUNT <= {}; three shards "
        "are 0/3, 1/3 and 2/3",
        Quote(text), kMaxShards);
  };
  return {set, "0/1"};
}

// For a flag whose default is worked out later, which its help describes.
flags::Value Derived(flags::Value value) {
  value.default_text.clear();
  return value;
}

// An unset shell variable must not turn a protection off.
flags::Value NotEmpty(std::string* target) {
  return {[target](std::string_view text) {
    *target = text;
    return text.empty() ? InvalidArgument(
                              "it is empty; give a value or leave "
                              "the flag out")
                        : absl::OkStatus();
  }};
}

// Nobody could find a port that the system had chosen.
flags::Value ListenAddress(std::string* target) {
  return {[target](std::string_view text) -> absl::Status {
            ASSIGN_OR_RETURN(const HostPort parts, ParseAddress(text));
            if (parts.port == 0) {
              return InvalidArgument("{} needs a port from 1 to 65535",
                                     Quote(text));
            }
            *target = text;
            return absl::OkStatus();
          },
          *target};
}

void AddClusterFlags(CommandLine& line, ServerOptions& options) {
  line.Group("Cluster");
  line.Add("--listen", "HOST:PORT", ListenAddress(&options.listen),
           "Where to answer; 0.0.0.0 is every interface");
  line.Add("--shard", "INDEX/COUNT", ShardValue(&options.placement),
           "The shard to hold, counted from 0");
  line.Add("--strategy", "mod|div",
           flags::StrategyChoice(&options.placement.layout.strategy),
           "How dense tables are spread over the shards");
  line.Add("--peers", "HOST:PORT,...", flags::Addresses(&options.peers),
           "The cluster's shard servers, in any order; a DNS name stands for "
           "all its addresses");
  line.Add("--transport", "auto|grpc",
           flags::TransportChoice(&options.transport),
           "auto uses the direct transport with the routers and peers that "
           "have it, unless TLS is on");
  line.Add("--mirror-below", "SIZE",
           flags::Size(&options.placement.layout.mirror_below),
           "Every shard holds all of a table that is smaller");
  line.Add("--drain-time", "DURATION", flags::Duration(&options.drain_time),
           "How long to go on answering after SIGTERM");
  line.Add("--max-connection-age", "DURATION",
           Derived(flags::Duration(&options.max_connection_age)),
           "Ask callers to connect again after this long, so that they find "
           "added servers; 0 for never. By default 5m on a gateway, else 0");
  line.Add("--poll-interval", "DURATION",
           flags::Duration(&options.versions.poll_interval),
           "How often to look for new versions");
  line.Add("--grace-period", "DURATION",
           flags::Duration(&options.versions.grace_period),
           "How long a replaced version still answers");
}

flags::Value StorageValue(DiskOptions* disk) {
  const auto set = [disk](std::string_view text) {
    const size_t sign = text.rfind('=');
    if (sign == 0) return InvalidArgument("{} names no table", Quote(text));
    const bool named = sign != std::string_view::npos;
    bool* choice = named ? &disk->by_name[std::string(text.substr(0, sign))]
                         : &disk->by_default;
    return flags::Choice(choice, {{"memory", false}, {"disk", true}})
        .set(named ? text.substr(sign + 1) : text);
  };
  return {set, "memory", /*repeatable=*/true};
}

void AddStorageFlags(CommandLine& line, DiskOptions& disk) {
  line.Group("Storage");
  line.Add("--storage", "[NAME=]memory|disk", StorageValue(&disk),
           "Where to keep all tables, or the one of that name");
  line.Add("--storage-dir", "DIR", NotEmpty(&disk.directory),
           "A folder on a local SSD, for tables on disk");
  line.Add("--cache-size", "SIZE", Derived(flags::Size(&disk.cache_bytes)),
           "Memory for the most read rows of all of them; by default a quarter "
           "of --memory-limit");
}

void AddResourceFlags(CommandLine& line, ServerOptions& options) {
  line.Group("Limits");
  flags::AddLimitFlags(line, &options.limits);
  line.Add("--max-request-bytes", "SIZE",
           flags::Size(&options.max_request_bytes, 1),
           "The largest request message");
  line.Add("--max-calls-in-flight", "N",
           flags::Integer(&options.max_calls_in_flight, 1),
           "Further calls are refused at once");
  line.Add("--max-bytes-in-flight", "SIZE",
           Derived(flags::Size(&options.max_bytes_in_flight, 1)),
           "Likewise for calls' bytes; by default a tenth of the memory, at "
           "most 1GiB");
  line.Add("--write-timeout", "DURATION",
           flags::Duration(&options.write_timeout),
           "Cut off a caller that takes none of its replies, or stops in the "
           "middle of a request, for this long");
  line.Add("--threads", "N", Derived(flags::Integer(&options.threads, 1, 1024)),
           "Request threads; by default one for each CPU of the container");
  line.Add("--memory-limit", "SIZE",
           flags::Size(&options.versions.memory_limit),
           "Refuse tables and versions beyond this in all, with the cache; 0 "
           "for no limit. By "
           "default the container's memory less room for requests");
}

void AddSecurityFlags(CommandLine& line, SecurityOptions& security) {
  line.Group("Security");
  line.Add("--tls-cert", "FILE", NotEmpty(&security.tls_cert_file),
           "Use TLS, and present this certificate to callers and peers");
  line.Add("--tls-key", "FILE", NotEmpty(&security.tls_key_file),
           "Its private key");
  line.Add("--tls-ca", "FILE", NotEmpty(&security.tls_ca_file),
           "What signs the certificates of peers and callers");
  line.Add("--tls-server-name", "NAME", NotEmpty(&security.tls_server_name),
           "The name to expect in peers' certificates, if not their host");
  line.Add("--require-client-cert", &security.require_client_cert,
           "Refuse callers without a certificate that --tls-ca signs");
  line.Add("--token-file", "FILE", NotEmpty(&security.token_file),
           "Refuse callers without one of these bearer tokens, one a line; "
           "peers are sent the first");
}

void AddMonitoringFlags(CommandLine& line, ServerFlags& parsed) {
  line.Group("Monitoring");
  line.Add("--metrics-listen", "HOST:PORT",
           ListenAddress(&parsed.options.metrics_listen),
           "Serve Prometheus metrics there, at /metrics");
  line.Add("--hot-ids", &parsed.options.hot_ids,
           "Count a sample of the ids for `rowcall hot`; --hot-ids=false "
           "turns that off");
  line.Add("--health-listen", "HOST:PORT",
           ListenAddress(&parsed.options.health_listen),
           "Also answer health checks there, without TLS");
  line.Add("--log-level", "debug|info|warning|error",
           flags::Choice(&parsed.log.level, {{"debug", LogLevel::kDebug},
                                             {"info", LogLevel::kInfo},
                                             {"warning", LogLevel::kWarning},
                                             {"error", LogLevel::kError}}),
           "The least severe messages to log");
  line.Add("--log-format", "text|json",
           flags::Choice(&parsed.log.format, {{"text", LogFormat::kText},
                                              {"json", LogFormat::kJson}}),
           "Either way, one line a message on stderr");
}

absl::Status CheckRole(const CommandLine& line, const ServerOptions& options) {
  RETURN_IF_ERROR(flags::CheckSource(options.tables, options.repository));
  if (IsGateway(options)) {
    if (options.peers.empty()) {
      return UsageError(
          "nothing to serve; give --table or --repository, or only --peers "
          "for a gateway");
    }
    if (line.Has("--shard")) {
      return UsageError("--shard needs a --table or a --repository to hold");
    }
  }
  if (!options.repository.empty() && options.placement.layout.shards > 1 &&
      options.peers.empty()) {
    return UsageError(
        "a sharded --repository needs --peers, so that the shards can agree "
        "on the version to serve");
  }
  return absl::OkStatus();
}

absl::Status CheckLimits(const ServerOptions& options) {
  if (options.versions.poll_interval <= absl::ZeroDuration()) {
    return UsageError("--poll-interval must be more than 0");
  }
  if (options.write_timeout <= absl::ZeroDuration()) {
    return UsageError("--write-timeout must be more than 0");
  }
  if (options.max_request_bytes >= int64_t{2} << 30) {
    return UsageError("--max-request-bytes must be under 2GiB, gRPC's limit");
  }
  return absl::OkStatus();
}

absl::Status CheckSecurity(const ServerOptions& options) {
  const SecurityOptions& security = options.security;
  if (security.tls_cert_file.empty() != security.tls_key_file.empty()) {
    return UsageError("give --tls-cert and --tls-key together");
  }
  if (security.tls_cert_file.empty()) {
    if (!security.tls_ca_file.empty() || !security.tls_server_name.empty() ||
        security.require_client_cert) {
      return UsageError(
          "--tls-ca, --tls-server-name and --require-client-cert need "
          "--tls-cert and --tls-key, which turn TLS on");
    }
  } else if (security.tls_ca_file.empty()) {
    if (security.require_client_cert) {
      return UsageError("--require-client-cert needs --tls-ca");
    }
    if (!options.peers.empty()) {
      return UsageError("with TLS, --peers needs --tls-ca to check them by");
    }
  }
  return absl::OkStatus();
}

void FitToResources(const CommandLine& line, const Resources& resources,
                    ServerOptions& options) {
  const auto cap = [&](std::string_view flag, int64_t& value, int64_t most) {
    if (!line.Has(flag)) value = std::min(value, most);
  };
  if (!line.Has("--threads")) options.threads = resources.cpus;

  const int64_t share = resources.memory_bytes / 10;
  cap("--max-bytes-in-flight", options.max_bytes_in_flight, share);
  cap("--max-reply-bytes", options.limits.max_reply_bytes, share);
  cap("--max-request-bytes", options.max_request_bytes, share);

  if (!line.Has("--memory-limit")) {
    // The two services each hold up to the bytes in flight.
    const int64_t half = resources.memory_bytes / 2;
    const int64_t room =
        2 * std::min(options.max_bytes_in_flight, half) + kProcessBytes;
    options.versions.memory_limit =
        std::max(resources.memory_bytes - room, half);
  }
}

absl::Status FitStorage(const CommandLine& line, const Resources& resources,
                        ServerOptions& options) {
  DiskOptions& disk = options.disk;
  if (IsGateway(options) || !disk.any()) {
    disk.by_default = false;
    disk.by_name.clear();
    return absl::OkStatus();
  }
  if (disk.directory.empty()) {
    return UsageError(
        "--storage disk needs --storage-dir, a folder on a local SSD");
  }
  const int64_t limit = options.versions.memory_limit;
  if (!line.Has("--cache-size")) {
    disk.cache_bytes = (limit > 0 ? limit : resources.memory_bytes) / 4;
  }
  if (limit > 0 && disk.cache_bytes >= limit) {
    return UsageError(
        "--cache-size {} leaves nothing of the memory limit of {}; lower it, "
        "or raise --memory-limit",
        FormatBytes(disk.cache_bytes), FormatBytes(limit));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ServerFlags> ParseServerFlags(CommandLine& line,
                                             const Resources& resources) {
  ServerFlags parsed{.resources = resources};
  ServerOptions& options = parsed.options;
  line.ReadEnvironment();
  line.ReadConfigFile();
  flags::AddSourceFlags(line, &options.tables, &options.repository);
  AddClusterFlags(line, options);
  AddStorageFlags(line, options.disk);
  AddResourceFlags(line, options);
  AddSecurityFlags(line, options.security);
  AddMonitoringFlags(line, parsed);
  line.Footer(
      "With --peers and no source, the server is a gateway that holds "
      "nothing.\nAny --some-flag can also be given as ROWCALL_SOME_FLAG.");

  RETURN_IF_ERROR(line.Parse());
  RETURN_IF_ERROR(CheckRole(line, options));
  RETURN_IF_ERROR(CheckLimits(options));
  RETURN_IF_ERROR(CheckSecurity(options));
  FitToResources(line, resources, options);
  RETURN_IF_ERROR(FitStorage(line, resources, options));
  if (IsGateway(options) && !line.Has("--max-connection-age")) {
    options.max_connection_age = absl::Minutes(5);
  }
  return parsed;
}

}  // namespace rowcall
