// rowcall health: the standard gRPC health check, for probes and scripts.

#include "absl/time/clock.h"
#include "client/cli/commands.h"
#include "flags/program.h"
#include "flags/shared_flags.h"
#include "grpc/health/v1/health.pb.h"
#include "net/transport/dialer.h"

namespace rowcall::cli {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

absl::Status Check(const Dialer& dialer, const std::string& target, bool live,
                   absl::Time deadline) {
  HealthCheckRequest request;
  request.set_service(live ? "liveness" : "");
  HealthCheckResponse response;
  RETURN_IF_ERROR(dialer.Call({target, target}, "/grpc.health.v1.Health/Check",
                              request, response, deadline));
  if (response.status() == HealthCheckResponse::SERVING)
    return absl::OkStatus();
  return Unavailable("NOT_SERVING; `rowcall describe` may say why");
}

}  // namespace

absl::Status RunHealth(flags::CommandLine& line) {
  bool live = false;
  absl::Duration timeout = absl::Seconds(5);
  std::vector<std::string> targets;
  Credentials credentials;
  line.Add("--live", &live,
           "Ask only whether the process is alive, as it is while it loads");
  line.Add("--timeout", "DURATION", flags::Duration(&timeout),
           "How long to wait for each answer");
  flags::AddTargetFlags(line, &targets, &credentials);
  RETURN_IF_ERROR(line.Parse());

  ASSIGN_OR_RETURN(const Dialer dialer, Dialer::Create(credentials));
  for (const std::string& target : targets) {
    RETURN_IF_ERROR(
        Annotate(Check(dialer, target, live, absl::Now() + timeout), target));
    flags::Print(target + ": SERVING\n");
  }
  return absl::OkStatus();
}

}  // namespace rowcall::cli
