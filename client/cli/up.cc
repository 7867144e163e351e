// rowcall up: a cluster of real server processes on this machine.

#include <sys/socket.h>
#include <unistd.h>

#include <filesystem>
#include <memory>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "client/cli/children.h"
#include "client/cli/commands.h"
#include "client/grpc_client/grpc_client.h"
#include "core/base/text.h"
#include "core/partition/partition.h"
#include "flags/program.h"
#include "flags/shared_flags.h"
#include "flags/values.h"
#include "net/transport/address.h"
#include "spdlog/spdlog.h"

namespace rowcall::cli {
namespace {

using flags::UsageError;

struct UpOptions {
  int shards = 1;
  int replicas = 1;
  // The first server's addresses, by flag.
  std::map<std::string, std::string> addresses;
  Credentials credentials;
  std::vector<std::string> server_flags;
};

struct ServerPlan {
  std::string target;  // Where to reach it.
  std::string name;
  std::vector<std::string> argv;
};

absl::StatusOr<UpOptions> ParseOptions(flags::CommandLine& line) {
  UpOptions options;
  line.Add("--shards", "N", flags::Integer(&options.shards, 1, kMaxShards),
           "How many shards");
  line.Add("--replicas", "N", flags::Integer(&options.replicas, 1, 64),
           "How many servers for each shard");
  options.addresses["--listen"] = flags::kDefaultAddress;
  for (const auto& [flag, help] :
       {std::pair{"--listen",
                  "The first server's address; the others take the next ports"},
        {"--metrics-listen", "The same for their Prometheus metrics"},
        {"--health-listen", "The same for their plain-text health checks"}}) {
    line.Add(flag, "HOST:PORT", flags::Address(&options.addresses[flag]), help);
  }
  line.ReadConfigFile();
  flags::TableFlags tables;
  std::string repository;
  flags::AddSourceFlags(line, &tables, &repository);
  flags::AddCredentialFlags(line, &options.credentials);
  line.Footer(
      "Any other flag is passed to every server: see `rowcall-server --help`.");
  line.ReadEnvironment();
  line.AllowUnknownFlags();
  RETURN_IF_ERROR(line.Parse());

  RETURN_IF_ERROR(flags::CheckSource(tables, repository));
  if (tables.tables.empty() && repository.empty()) {
    return UsageError("give --table NAME=FILE or --repository DIR to serve");
  }
  // A server would wait for a mistyped folder for ever.
  if (!repository.empty() && access(repository.c_str(), F_OK) != 0) {
    return ErrnoError("--repository " + Quote(repository));
  }
  if (line.Has("--tls-cert") && !line.Has("--tls-ca")) {
    return UsageError("--tls-cert needs --tls-ca, to check the servers with");
  }
  options.server_flags =
      line.ArgumentsWithout({"--shards", "--replicas", "--listen",
                             "--metrics-listen", "--health-listen"});
  for (const std::string& argument : options.server_flags) {
    const std::string flag = argument.substr(0, argument.find('='));
    if (flag == "--shard" || flag == "--peers") {
      return UsageError("{} follows from --shards and --replicas", flag);
    }
  }
  return options;
}

absl::StatusOr<std::string> FindServerProgram() {
  std::error_code ignored;  // The path then fails the check below.
  std::string path = std::filesystem::read_symlink("/proc/self/exe", ignored)
                         .replace_filename("rowcall-server");
  if (access(path.c_str(), X_OK) == 0) return path;
  return ErrnoError(Quote(path) + " must be beside rowcall");
}

std::string Reachable(const std::string& listen) {
  const std::string port = listen.substr(listen.rfind(':'));
  if (listen.starts_with("0.0.0.0:")) return "127.0.0.1" + port;
  return listen.starts_with("[::]:") ? "[::1]" + port : listen;
}

// Checks that ports are free, and holds them until it is destroyed, so that
// ranges which overlap are found out too.
class PortClaims {
 public:
  PortClaims() = default;
  PortClaims(const PortClaims&) = delete;
  PortClaims& operator=(const PortClaims&) = delete;
  ~PortClaims() {
    for (const int socket : sockets_) close(socket);
  }

  // The HOST:PORT `first` and the `count - 1` addresses after it.
  absl::StatusOr<std::vector<std::string>> Claim(std::string_view first,
                                                 int count) {
    ASSIGN_OR_RETURN(const HostPort start, ParseAddress(first));
    if (start.port == 0 || start.port + count > 65536) {
      return flags::UsageError(
          "{} cannot start a run of {} ports; give a port from 1 to {}",
          Quote(first), count, 65536 - count);
    }
    std::vector<std::string> addresses;
    for (int port = start.port; port < start.port + count; ++port) {
      const HostPort address{start.host, port};
      RETURN_IF_ERROR(Listen(address));
      addresses.push_back(address.ToString());
    }
    return addresses;
  }

 private:
  absl::Status Listen(const HostPort& address) {
    const std::string context = "cannot listen on " + address.ToString();
    ASSIGN_OR_RETURN(const auto found,
                     Annotated(FindAddresses(address, NotFound.code), context));
    const int descriptor = socket(found->ai_family, SOCK_STREAM, 0);
    if (descriptor < 0) return ErrnoError(context);
    sockets_.push_back(descriptor);
    const int on = 1;
    setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (bind(descriptor, found->ai_addr, found->ai_addrlen) != 0 ||
        listen(descriptor, 0) != 0) {
      return ErrnoError(context);
    }
    return absl::OkStatus();
  }

  std::vector<int> sockets_;
};

// Checks the ports first, or another cluster on them could pass for this one.
absl::StatusOr<std::vector<ServerPlan>> PlanServers(const UpOptions& options) {
  ASSIGN_OR_RETURN(const std::string program, FindServerProgram());
  const int count = options.shards * options.replicas;
  std::vector<ServerPlan> servers(count, {.argv = {program}});
  std::vector<std::string> targets;
  PortClaims claims;
  for (const auto& [flag, first] : options.addresses) {
    if (first.empty()) continue;
    ASSIGN_OR_RETURN(const auto addresses, claims.Claim(first, count));
    for (int i = 0; i < count; ++i) {
      servers[i].argv.insert(servers[i].argv.end(), {flag, addresses[i]});
      if (flag == "--listen") targets.push_back(Reachable(addresses[i]));
    }
  }
  for (int i = 0; i < count; ++i) {
    ServerPlan& server = servers[i];
    const auto shard = fmt::format("{}/{}", i % options.shards, options.shards);
    server.target = targets[i];
    server.name = fmt::format("shard {} on {}", shard, targets[i]);
    server.argv.insert(server.argv.end(), {"--shard", shard, "--peers",
                                           absl::StrJoin(targets, ",")});
    server.argv.insert(server.argv.end(), options.server_flags.begin(),
                       options.server_flags.end());
  }
  return servers;
}

// OK if that server sees `count` servers and would use them all.
absl::Status CheckReady(Client& client, size_t count) {
  ASSIGN_OR_RETURN(const Description description, client.Describe());
  for (const ServerInfo& server : description.servers) {
    if (server.ready && server.problem.empty()) continue;
    std::string why = server.problem.empty() ? "not ready" : server.problem;
    for (const ModelStatus& model : server.models) {
      for (const auto& [version, reason] : model.refused) {
        why = fmt::format("refused version {}: {}", version, reason);
      }
    }
    return Unavailable("{}: {}", server.address, why);
  }
  return description.servers.size() >= count
             ? absl::OkStatus()
             : Unavailable("the servers have not all met");
}

// Returns OK on an interrupt too.
absl::Status AwaitReady(const std::vector<ServerPlan>& servers,
                        const Credentials& credentials, Children& children) {
  constexpr absl::Duration kPatience = absl::Seconds(10);
  absl::Time next_note = absl::Now() + kPatience;
  for (size_t next = 0; next < servers.size() && !children.interrupted();) {
    // A new connection each time, so that no back-off delays the news.
    ASSIGN_OR_RETURN(
        const auto client,
        GrpcClient::Create({.targets = {servers[next].target},
                            .credentials = credentials,
                            .describe_timeout = absl::Seconds(2)}));
    absl::Status status = CheckReady(*client, servers.size());
    if (absl::IsUnauthenticated(status)) return status;
    if (status.ok()) {
      ++next;
    } else if (absl::Now() > next_note) {
      spdlog::info("still waiting: {}", Message(status));
      next_note = absl::Now() + kPatience;
    }
    const auto exit = children.Wait(absl::Milliseconds(status.ok() ? 0 : 50));
    if (exit && !children.interrupted()) {
      const absl::Status failure = Aborted(
          "{} {} while starting; its message is above", exit->name, exit->how);
      return exit->status == 2 ? flags::AsUsageError(failure) : failure;
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RunUp(flags::CommandLine& line) {
  ASSIGN_OR_RETURN(const UpOptions options, ParseOptions(line));
  ASSIGN_OR_RETURN(const std::vector<ServerPlan> servers, PlanServers(options));

  Children children;
  std::vector<std::string> targets;
  for (const ServerPlan& server : servers) {
    ASSIGN_OR_RETURN(const pid_t pid, children.Start(server.name, server.argv));
    spdlog::info("started {}, pid {}", server.name, pid);
    targets.push_back(server.target);
  }
  RETURN_IF_ERROR(AwaitReady(servers, options.credentials, children));
  if (children.interrupted()) return absl::OkStatus();
  flags::Print(fmt::format("ready {}\n", absl::StrJoin(targets, ",")));

  // The rest go on when one dies, so that replicas can be seen to cover for it.
  while (!children.empty()) {
    const auto exit = children.Wait(absl::Hours(1));
    if (children.interrupted()) return absl::OkStatus();
    if (exit) spdlog::warn("{} {}", exit->name, exit->how);
  }
  return Aborted("every server has exited");
}

}  // namespace rowcall::cli
