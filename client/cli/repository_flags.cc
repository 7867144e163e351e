#include "client/cli/repository_flags.h"

#include <algorithm>
#include <cstdio>
#include <string>

#include "absl/time/clock.h"
#include "client/cli/grid.h"
#include "core/base/text.h"
#include "core/repository/validate.h"
#include "flags/program.h"
#include "flags/shared_flags.h"

namespace rowcall::cli {
namespace {

// A refusal can pass: files arrive, or an old version's memory is freed.
constexpr absl::Duration kLongestRefusal = absl::Seconds(3);
constexpr absl::Duration kLongestSilence = absl::Seconds(10);
constexpr absl::Duration kReportEvery = absl::Seconds(5);

// Where a cluster stands with a version.
struct Standing {
  enum class State : uint8_t { kServed, kPending, kRefused, kSilent };
  State state;
  std::string why;
};

// Fails if what the cluster serves did not come from this repository.
absl::Status CheckSameSource(const ModelPath& path, const ModelInfo& served) {
  if (served.created_unix == 0) {
    return FailedPrecondition(
        "the cluster serves plain files; start it with --repository");
  }
  if (served.name != path.model) return absl::OkStatus();
  const absl::StatusOr<VersionInfo> ours = ReadVersion(path, served.version);
  if (ours.ok() && ours->model.content_id == served.content_id) {
    return absl::OkStatus();
  }
  // One that cannot be read may have been pruned here.
  ASSIGN_OR_RETURN(const VersionList list, ListVersions(path, 0, 0));
  if (!ours.ok() && served.version <= list.highest) return absl::OkStatus();
  return FailedPrecondition(
      "the cluster follows another repository: its version {} is not that of "
      "{}",
      served.version, Quote(path.repository));
}

Standing Judge(const Description& cluster, const std::string& model,
               uint64_t version) {
  const auto served =
      std::ranges::find(cluster.models, model, &ModelInfo::name);
  const bool switched =
      served != cluster.models.end() && served->version >= version;
  bool done = switched;
  std::string why;
  const auto note = [&](const ServerInfo& server, std::string_view text) {
    why += fmt::format("{}{} {}", why.empty() ? "" : "; ",
                       Printable(server.address), text);
  };
  for (const ServerInfo& server : cluster.servers) {
    if (server.shard < 0 && server.problem.empty()) continue;  // A gateway.
    const auto status =
        std::ranges::find(server.models, model, &ModelStatus::name);
    if (status == server.models.end()) {
      note(server, server.problem.empty()
                       ? "has not seen the model"
                       : "is out: " + Printable(server.problem));
      continue;
    }
    if (status->serving >= version) continue;
    if (status->refused.contains(version) && !switched) {
      return {Standing::State::kRefused,
              fmt::format("{} refuses it: {}", Printable(server.address),
                          Printable(status->refused.at(version)))};
    }
    // Until it has heard too, it answers from the older version.
    if (server.problem.empty() && status->serving != 0) done = false;
    if (status->loading != 0) {
      note(server, fmt::format("is loading version {}", status->loading));
    } else if (std::ranges::count(status->held, version) > 0) {
      note(server, "holds it and waits for the others");
    } else {
      note(server, fmt::format("serves version {}", status->serving));
    }
  }
  for (int shard = 0; shard < cluster.shards; ++shard) {
    if (std::ranges::count(cluster.servers, shard, &ServerInfo::shard) == 0) {
      why += fmt::format("{}shard {} has no server", why.empty() ? "" : "; ",
                         shard);
    }
  }
  return {done ? Standing::State::kServed : Standing::State::kPending, why};
}

absl::StatusOr<Standing> Ask(Client& client, const ModelPath& path,
                             uint64_t version) {
  const absl::StatusOr<Description> cluster = client.Describe();
  const absl::Status& status = cluster.status();
  if (absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status) ||
      absl::IsResourceExhausted(status)) {
    return Standing{Standing::State::kSilent, std::string(Message(status))};
  }
  RETURN_IF_ERROR(status);
  for (const ModelInfo& served : cluster->models) {
    RETURN_IF_ERROR(CheckSameSource(path, served));
  }
  return Judge(*cluster, path.model, version);
}

}  // namespace

void AddRepositoryFlags(flags::CommandLine& line, RepositoryFlags* flags) {
  std::string* model = &flags->path.model;
  const auto set_model = [model](std::string_view text) {
    *model = text;
    return CheckModelName(text);
  };
  line.Add("DIR", flags::Text(&flags->path.repository), "The repository");
  line.Add("--model", "NAME", {set_model, *model},
           model->empty() ? "Only this model" : "Which of its models");
  line.Add("--json", &flags->json, "Print the result as JSON");
}

WaitFlags::WaitFlags(flags::CommandLine& line) : line_(line) {
  line.Group("Waiting");
  line.Add("--wait", &wait_,
           "Return once the cluster at --target serves the new version");
  line.Add("--timeout", "DURATION", flags::Duration(&timeout_),
           "How long to wait for that");
  flags::AddTargetFlags(line, &options_.targets, &options_.credentials);
}

absl::Status WaitFlags::Prepare() {
  if (!wait_) {
    if (!line_.Has("--target") && !line_.Has("--timeout")) {
      return absl::OkStatus();
    }
    return flags::UsageError("--target and --timeout are for --wait; add that");
  }
  options_.describe_timeout =
      std::clamp(timeout_, absl::Seconds(1), kLongestSilence / 2);
  ASSIGN_OR_RETURN(client_, GrpcClient::Create(options_));
  return absl::OkStatus();
}

absl::Status WaitFlags::Wait(const ModelPath& path, uint64_t version) const {
  if (!wait_) return absl::OkStatus();
  std::fflush(stdout);
  return Annotate(
      Poll(path, version),
      fmt::format("version {} is published but not served", version));
}

absl::Status WaitFlags::Poll(const ModelPath& path, uint64_t version) const {
  using State = Standing::State;
  const absl::Time start = absl::Now();
  absl::Time reported = start;
  absl::Time answered = start;
  // A server that tries again may not report its refusal during the try.
  absl::Time first_refused = absl::InfiniteFuture();
  while (true) {
    ASSIGN_OR_RETURN(const Standing standing, Ask(*client_, path, version));
    const absl::Time now = absl::Now();
    if (standing.state == State::kServed) return absl::OkStatus();
    if (standing.state != State::kSilent) answered = now;
    if (standing.state == State::kRefused) {
      first_refused = std::min(first_refused, now);
      if (now - first_refused >= kLongestRefusal) {
        return FailedPrecondition("{}", standing.why);
      }
    }
    if (now - answered >= kLongestSilence) {
      return Unavailable("{}", standing.why);
    }
    if (now - start >= timeout_) {
      return DeadlineExceeded("after {}, {}", absl::FormatDuration(timeout_),
                              standing.why);
    }
    if (now - reported >= kReportEvery) {
      std::fputs(fmt::format("waiting: {}\n", standing.why).c_str(), stderr);
      reported = now;
    }
    absl::SleepFor(std::clamp((now - start) / 20, absl::Milliseconds(5),
                              absl::Milliseconds(500)));
  }
}

}  // namespace rowcall::cli
