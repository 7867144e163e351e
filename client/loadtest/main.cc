// rowcall-loadtest: puts load on a cluster, checks its answers and reports.

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "absl/time/clock.h"
#include "client/loadtest/check_reply.h"
#include "client/loadtest/connect.h"
#include "client/loadtest/driver.h"
#include "client/loadtest/options.h"
#include "client/loadtest/report.h"
#include "client/loadtest/source.h"
#include "client/loadtest/workload_file.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/output_file.h"
#include "flags/program.h"

namespace rowcall::loadtest {
namespace {

std::atomic<bool> interrupted = false;

// The first signal ends the run in good order; a second ends the process.
void CatchSignals() {
  struct sigaction action = {};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

void Log(std::string_view line) {
  std::fputs(fmt::format("{}\n", line).c_str(), stderr);
}

absl::Status Create(const Options& options) {
  ASSIGN_OR_RETURN(const auto tables,
                   CreateTables(options.workload, options.create,
                                options.max_rows, options.seed));
  for (const std::string& table : tables) {
    flags::Print(fmt::format("--table={}\n", table));
  }
  return absl::OkStatus();
}

// Better to find that out before a long run than after it.
absl::Status CheckWritable(const std::string& path) {
  const std::filesystem::path folder =
      std::filesystem::path(path).parent_path();
  if (access(folder.empty() ? "." : folder.c_str(), W_OK) == 0) {
    return absl::OkStatus();
  }
  return ErrnoError("cannot write " + Quote(path));
}

// The one that has that name or, for an empty name, the only one.
template <typename T>
absl::StatusOr<T> Choose(const std::vector<T>& all, const std::string& name,
                         std::string_view kind, std::string_view flag) {
  std::string names;
  for (const T& one : all) {
    if (one.name == name || (name.empty() && all.size() == 1)) return one;
    names += (names.empty() ? "" : ", ") + Quote(one.name);
  }
  if (all.empty()) return Unavailable("the cluster serves no {} yet", kind);
  if (name.empty()) return flags::UsageError("give {}: one of {}", flag, names);
  return NotFound("the cluster has no {} {}; it has {}", kind, Quote(name),
                  names);
}

// Ids that repeat too soon would all be found in a server's cache of rows.
int64_t IdsToDraw(const Options& options, const Description& cluster) {
  if (options.ids_to_draw > 0) return options.ids_to_draw;
  for (const ServerInfo& server : cluster.servers) {
    for (const ModelStatus& model : server.models) {
      if (std::ranges::any_of(model.tables, &TableHolding::on_disk))
        return int64_t{1} << 26;
    }
  }
  return Traffic::Options().ids_to_draw;
}

// Stops a run in which every request would be refused as malformed.
absl::Status TryOneRequest(const Driver& driver) {
  Request request = driver.envelope;
  driver.traffic.Fill(0, request.queries);
  absl::Status status = driver.client.Lookup(request).status();
  return absl::IsInvalidArgument(status) ? status : absl::OkStatus();
}

// The first check of each vector for top-k is slow, and should not be timed.
void PrimeVerification(const Driver& driver) {
  Request request = driver.envelope;
  for (int64_t i = 0; driver.verify && i < Traffic::kRankedRequests; ++i) {
    driver.traffic.Fill(i, request.queries);
    if (std::ranges::none_of(request.queries, [](const Query& query) {
          return query.top_k.has_value();
        }))
      return;
    // The run sends these again, and counts what is wrong.
    if (const auto reply = driver.client.Lookup(request); reply.ok()) {
      driver.verify(request, *reply).IgnoreError();
    }
  }
}

void RunSweep(const Driver& driver, const Options& options, Report& report) {
  Sweep& sweep = report.sweep.emplace(
      Sweep{*options.sweep_p99_us, options.thresholds.max_error_rate});
  // A closed loop shows roughly where the limit is.
  const Measurement peak = driver.Run(options.load);
  report.result = peak;
  if (peak.latency.count() == 0) return;

  ErrorCount wrong = peak.wrong;
  ErrorCount unverified = peak.unverified;
  int64_t versions_fell = peak.versions_fell;
  sweep.Run(peak.RequestsPerSecond(), [&](double rate) {
    std::optional<Measurement> step;
    if (interrupted) return step;
    Load load = options.load;
    load.rate = rate;
    step = driver.Run(load);
    wrong.Merge(step->wrong);
    unverified.Merge(step->unverified);
    versions_fell += step->versions_fell;
    if (interrupted) step.reset();
    return step;
  });
  if (!sweep.steps.empty()) {
    report.result = sweep.Best() != nullptr ? *sweep.Best() : sweep.steps[0];
  }
  report.result.wrong = wrong;
  report.result.unverified = unverified;
  report.result.versions_fell = versions_fell;
}

absl::Status Publish(const Options& options, Report& report) {
  report.interrupted = interrupted;
  if (report.api == "router") {
    report.result.shards.resize(report.shards);  // Some may have had no calls.
  }
  Judge(options.thresholds, report);
  flags::Print(options.json ? ToJson(report) : ToText(report));
  if (!options.html.empty()) {
    const std::string html = ToHtml(report);
    RETURN_IF_ERROR(
        WriteFileAtomically(options.html, [&](const ByteSink& sink) {
          return sink(std::as_bytes(std::span(html)));
        }));
  }
  if (report.failures.empty()) return absl::OkStatus();
  return Aborted("{}", report.failures[0]);
}

absl::Status Run(flags::CommandLine& line) {
  ASSIGN_OR_RETURN(Options options, ParseOptions(line));
  if (!options.create.empty()) return Create(options);
  if (!options.html.empty()) RETURN_IF_ERROR(CheckWritable(options.html));

  Recorder recorder;
  // The Router must not turn away callers that the user asked for.
  options.cluster.max_calls_in_flight = std::max<int64_t>(
      options.cluster.max_calls_in_flight, options.load.concurrency);
  ASSIGN_OR_RETURN(const Connection connection,
                   Connect(options.cluster, options.api, recorder));
  if (options.api == Api::kAuto && connection.api == Api::kPublic) {
    Log("using the public API, as the targets do not hold every shard; to "
        "test the Router, list all the shard servers in --target");
  }

  ASSIGN_OR_RETURN(const ModelInfo model,
                   Choose(connection.cluster.models, options.envelope.model,
                          "model", "--model"));
  options.envelope.model = model.name;
  Workload& workload = options.workload;
  if (workload.name.empty()) {
    std::string& name = workload.queries[0].fixed.table;
    ASSIGN_OR_RETURN(const TableInfo table,
                     Choose(model.tables, name, "table", "a TABLE"));
    workload.name = name = table.name;
  }

  ASSIGN_OR_RETURN(const Source source, OpenSource(options, model));
  ASSIGN_OR_RETURN(
      const Traffic traffic,
      Traffic::Create(workload, model,
                      {.seed = options.seed,
                       .max_rows = options.max_rows,
                       .max_ids = connection.cluster.limits.max_ids,
                       .keys = source.keys,
                       .ids_to_draw = IdsToDraw(options, connection.cluster)}));
  Driver driver{.client = *connection.client,
                .traffic = traffic,
                .recorder = recorder,
                .envelope = options.envelope,
                .interrupted = [] { return interrupted.load(); },
                .log = Log};
  if (source.expected) {
    driver.verify = [&](const Request& request, const Reply& reply) {
      const auto tables = source.expected->At(reply.version);
      return tables.ok() ? CheckReply(request, reply, **tables)
                         : tables.status();
    };
  }
  RETURN_IF_ERROR(TryOneRequest(driver));
  PrimeVerification(driver);

  Report report{.command = line.AsTyped(),
                .date = absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::Now(),
                                         absl::UTCTimeZone()),
                .workload = workload.name,
                .tables = workload.Tables(),
                .model = model.name,
                .targets = options.cluster.targets,
                .api = connection.api == Api::kRouter ? "router" : "public",
                .shards = connection.cluster.shards,
                .verifying = source.expected != nullptr};
  CatchSignals();
  if (options.sweep_p99_us) {
    RunSweep(driver, options, report);
  } else {
    report.result = driver.Run(options.load);
  }
  report.ids = SummarizeIds(workload, traffic, report.result.requests);
  report.transport = TransportInUse(connection);
  return Publish(options, report);
}

}  // namespace
}  // namespace rowcall::loadtest

int main(int argc, char** argv) {
  return rowcall::flags::RunProgram(
      "rowcall-loadtest",
      "Puts load on a Rowcall cluster, checks its answers and reports "
      "throughput and latency.",
      {argv + 1, argv + argc}, rowcall::loadtest::Run);
}
