#include "client/loadtest/report.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "client/loadtest/recorder.h"
#include "core/base/text.h"
#include "fmt/format.h"
#include "fmt/ranges.h"

namespace rowcall::loadtest {
namespace {

int64_t ShardIds(const Measurement& measurement) {
  int64_t ids = 0;
  for (const ShardLoad& shard : measurement.shards) ids += shard.ids;
  return ids;
}

double PercentOn(const Measurement& measurement, size_t shard) {
  return 100.0 * static_cast<double>(measurement.shards[shard].ids) /
         static_cast<double>(ShardIds(measurement));
}

void JudgeAnswers(const Thresholds& thresholds, Report& report) {
  const Measurement& result = report.result;
  std::vector<std::string>& failures = report.failures;
  if (result.wrong.count > 0) {
    failures.push_back(fmt::format("{} replies were wrong; the first: {}",
                                   result.wrong.count, result.wrong.message));
  }
  if (result.unverified.count > 0) {
    failures.push_back(fmt::format("{} replies could not be verified: {}",
                                   result.unverified.count,
                                   result.unverified.message));
  }
  if (result.versions_fell > 0) {
    // Each server behind the public API makes that promise only for itself.
    const bool promised = report.api == "router" || report.targets.size() == 1;
    (promised ? failures : report.warnings)
        .push_back(fmt::format(
            "{} replies had an older version than a reply before them",
            result.versions_fell));
  }
  if (result.ErrorRate() > thresholds.max_error_rate) {
    failures.push_back(fmt::format(
        "{} of {} requests failed, which is over --max-error-rate {}",
        result.errors, result.requests, thresholds.max_error_rate));
  }
  if (result.requests == 0) failures.emplace_back("no request was measured");
}

void JudgeSpeed(const Thresholds& thresholds, Report& report) {
  const Measurement& result = report.result;
  for (const auto& [name, percent, bound] :
       {std::tuple("p50", 50.0, thresholds.max_p50_us),
        std::tuple("p99", 99.0, thresholds.max_p99_us),
        std::tuple("p999", 99.9, thresholds.max_p999_us)}) {
    const double latency = result.latency.Percentile(percent);
    if (bound && result.latency.count() == 0) {
      report.failures.push_back(
          fmt::format("no request succeeded, so --max-{} is not met", name));
    } else if (bound && latency > *bound) {
      report.failures.push_back(
          fmt::format("p{} is {}, which is over --max-{} {}", percent,
                      FormatLatency(latency), name, FormatLatency(*bound)));
    }
  }
  for (const auto& [name, rate, bound] :
       {std::tuple("requests", result.RequestsPerSecond(),
                   thresholds.min_requests_per_second),
        std::tuple("rows", result.RowsPerSecond(),
                   thresholds.min_rows_per_second)}) {
    if (bound && rate < *bound) {
      report.failures.push_back(
          fmt::format("{1} {0}/s is under --min-{0}-per-second {2}", name,
                      FormatRate(rate), FormatRate(*bound)));
    }
  }
  if (report.sweep && report.sweep->Best() == nullptr) {
    report.failures.push_back(
        fmt::format("no rate of the sweep kept p99 within {}",
                    FormatLatency(report.sweep->p99_bound_us)));
  }
}

// Names the tables only if they differ.
std::string Distributions(const std::vector<IdSummary>& ids) {
  std::map<std::string, std::vector<std::string>> tables;
  for (const IdSummary& one : ids) {
    tables[one.distribution].push_back(Quote(one.table));
  }
  if (tables.size() == 1) return tables.begin()->first;
  std::vector<std::string> parts;
  parts.reserve(tables.size());
  for (const auto& [distribution, names] : tables) {
    parts.push_back(
        fmt::format("{} for {}", distribution, fmt::join(names, ", ")));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace

std::string FormatHottest(const IdSummary& ids) {
  constexpr size_t kShown = 5;
  std::string text;
  for (size_t i = 0; i < std::min(kShown, ids.hottest.size()); ++i) {
    const auto& [id, share] = ids.hottest[i];
    text += fmt::format("{}{} ({:.3g}%)", i == 0 ? "" : ", ", ShowId(id),
                        100 * share);
  }
  return text;
}

void Judge(const Thresholds& thresholds, Report& report) {
  JudgeAnswers(thresholds, report);
  JudgeSpeed(thresholds, report);

  const Measurement& result = report.result;
  if (!result.KeptUp()) {
    report.warnings.push_back(fmt::format(
        "{} requests fell due but were never sent: this machine or the "
        "cluster cannot keep up with the rate",
        result.unsent));
  }
  for (size_t shard = 0; shard < result.shards.size(); ++shard) {
    if (!IsHot(result, shard)) continue;
    report.warnings.push_back(fmt::format(
        "shard {} is hot: it got {:.0f}% of the ids, where an even share is "
        "{:.0f}%",
        shard, PercentOn(result, shard),
        100.0 / static_cast<double>(result.shards.size())));
  }
}

bool IsHot(const Measurement& measurement, size_t shard) {
  const int64_t ids = measurement.shards[shard].ids;
  const int64_t others = std::ssize(measurement.shards) - 1;
  // A handful of ids can fall unevenly by chance.
  return ids >= 100 && 2 * ids * others > 3 * (ShardIds(measurement) - ids);
}

std::vector<std::pair<std::string, std::string>> Summarize(
    const Report& report) {
  const Measurement& result = report.result;
  std::vector<std::pair<std::string, std::string>> lines;
  const auto add = [&](const char* label, std::string text) {
    lines.emplace_back(label, std::move(text));
  };
  const auto latency = [&](double percent) {
    return FormatLatency(result.latency.Percentile(percent));
  };

  add("command", report.command);
  add("date", report.date);
  add("workload",
      fmt::format("{} of model {}, on {} shard{} through the {}",
                  Quote(report.workload), Quote(report.model), report.shards,
                  report.shards == 1 ? "" : "s",
                  report.api == "router" ? "Router" : "public API"));
  add("ids", Distributions(report.ids));
  add("transport", report.transport);
  if (report.sweep && report.sweep->Best() != nullptr) {
    add("sweep", fmt::format("{} requests/s is the most within a p99 of {}",
                             FormatRate(result.load.rate),
                             FormatLatency(report.sweep->p99_bound_us)));
  }
  add("load",
      fmt::format("{} for {:.1f} s{}", result.load.Describe(), result.seconds,
                  report.interrupted ? ", then interrupted" : ""));
  add("throughput", fmt::format("{} rows/s, {} requests/s",
                                FormatRate(result.RowsPerSecond()),
                                FormatRate(result.RequestsPerSecond())));
  add("latency",
      fmt::format("p50 {}, p90 {}, p99 {}, p99.9 {}, max {}", latency(50),
                  latency(90), latency(99), latency(99.9), latency(100)));
  add("requests",
      fmt::format("{}, of which {} failed", result.requests, result.errors));
  for (const auto& [code, errors] : result.errors_by_code) {
    add("error",
        fmt::format("{} x {}: {}", errors.count, code, errors.message));
  }
  add("verified", report.verifying
                      ? fmt::format("{} replies right, {} wrong",
                                    result.verified, result.wrong.count)
                      : "no; give the source to have replies checked");
  if (result.partial > 0) add("partial", fmt::format("{}", result.partial));
  if (result.missing > 0) add("missing ids", fmt::format("{}", result.missing));
  if (result.versions.size() == 1) {
    add("version", fmt::format("{}", result.versions.begin()->first));
  } else if (!result.versions.empty()) {
    add("versions",
        fmt::format("{} seen, from {} to {}", result.versions.size(),
                    result.versions.begin()->first,
                    result.versions.rbegin()->first));
  }
  if (result.retries + result.hedges > 0) {
    add("resent",
        fmt::format("{} retries, {} hedges", result.retries, result.hedges));
  }
  return lines;
}

std::string ToText(const Report& report) {
  std::string text;
  const auto add = [&](std::string_view label, std::string_view line) {
    text += fmt::format("{:<13}{}\n", label, line);
  };
  if (report.sweep) {
    text += "  offered/s  achieved/s       p50       p99    errors\n";
    for (const Measurement& step : report.sweep->steps) {
      text += fmt::format(
          "{:>11}{:>12}{:>10}{:>10}{:>10}{}\n", FormatRate(step.load.rate),
          FormatRate(step.RequestsPerSecond()),
          FormatLatency(step.latency.Percentile(50)),
          FormatLatency(step.latency.Percentile(99)), step.errors,
          report.sweep->Holds(step) ? "" : "  over");
    }
    text += '\n';
  }
  for (const auto& [label, line] : Summarize(report)) add(label, line);

  const Measurement& result = report.result;
  if (result.shards.size() > 1 && ShardIds(result) > 0) {
    std::vector<std::string> shares;
    shares.reserve(result.shards.size());
    for (size_t shard = 0; shard < result.shards.size(); ++shard) {
      shares.push_back(fmt::format("{:.0f}%", PercentOn(result, shard)));
    }
    add("ids by shard", fmt::format("{}", fmt::join(shares, " ")));
  }
  for (const IdSummary& ids : report.ids) {
    if (ids.hottest.empty()) continue;
    add("hottest ids", Quote(ids.table) + ": " + FormatHottest(ids));
  }
  for (const std::string& warning : report.warnings) add("warning", warning);
  for (const std::string& failure : report.failures) add("FAILED", failure);
  return text;
}

}  // namespace rowcall::loadtest
