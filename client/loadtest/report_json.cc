#include <cmath>
#include <string>

#include "client/loadtest/report.h"
#include "flags/json_ids.h"
#include "nlohmann/json.hpp"

namespace rowcall::loadtest {
namespace {

using Json = nlohmann::ordered_json;

double Round(double value) { return std::round(value * 1000) / 1000; }

Json Percentiles(const Histogram& latency) {
  return {{"mean", Round(latency.Mean())},    {"p50", latency.Percentile(50)},
          {"p90", latency.Percentile(90)},    {"p99", latency.Percentile(99)},
          {"p999", latency.Percentile(99.9)}, {"max", latency.Max()}};
}

// What a run and each step of a sweep have in common.
Json Figures(const Measurement& run) {
  Json json;
  if (run.load.rate > 0) {
    json["rate"] = Round(run.load.rate);
  } else {
    json["concurrency"] = run.load.concurrency;
  }
  json["seconds"] = Round(run.seconds);
  json["requests"] = run.requests;
  json["errors"] = run.errors;
  json["unsent"] = run.unsent;
  json["requests_per_second"] = Round(run.RequestsPerSecond());
  json["rows_per_second"] = Round(run.RowsPerSecond());
  json["latency_us"] = Percentiles(run.latency);
  return json;
}

Json SweepJson(const Sweep& sweep) {
  const Measurement* best = sweep.Best();
  Json json = {{"p99_bound_us", sweep.p99_bound_us},
               {"best_rate", best != nullptr ? Round(best->load.rate) : 0},
               {"steps", Json::array()}};
  for (const Measurement& step : sweep.steps) {
    json["steps"].emplace_back(Figures(step))["held"] = sweep.Holds(step);
  }
  return json;
}

}  // namespace

std::string ToJson(const Report& report) {
  const Measurement& run = report.result;
  Json json = Figures(run);
  json["passed"] = report.failures.empty();
  json["failures"] = report.failures;
  json["warnings"] = report.warnings;
  json["interrupted"] = report.interrupted;
  json["api"] = report.api;
  json["transport"] = report.transport;
  json["model"] = report.model;
  json["workload"] = report.workload;
  json["command"] = report.command;
  json["date"] = report.date;
  json["ids"] = Json::array();
  for (const IdSummary& ids : report.ids) {
    Json hottest = Json::array();
    for (const auto& [id, share] : ids.hottest) {
      hottest.emplace_back(flags::IdAsJson(id))["share"] = share;
    }
    json["ids"].push_back({{"table", ids.table},
                           {"distribution", ids.distribution},
                           {"hottest", hottest}});
  }

  json["errors_by_code"] = Json::object();
  for (const auto& [code, errors] : run.errors_by_code) {
    json["errors_by_code"][code] = {{"count", errors.count},
                                    {"message", errors.message}};
  }
  json["verified"] = run.verified;
  json["wrong"] = run.wrong.count;
  json["partial"] = run.partial;
  json["missing_ids"] = run.missing;
  json["versions"] = Json::object();
  for (const auto& [version, count] : run.versions) {
    json["versions"][std::to_string(version)] = count;
  }
  json["versions_fell"] = run.versions_fell;
  json["retries"] = run.retries;
  json["hedges"] = run.hedges;

  json["shards"] = Json::array();
  for (size_t i = 0; i < run.shards.size(); ++i) {
    const ShardLoad& shard = run.shards[i];
    json["shards"].push_back({{"shard", i},
                              {"ids", shard.ids},
                              {"calls", shard.latency.count()},
                              {"p99_us", shard.latency.Percentile(99)},
                              {"hot", IsHot(run, i)}});
  }
  json["timeline"] = Json::array();
  for (const Interval& interval : run.timeline) {
    json["timeline"].push_back(
        {{"seconds", Round(interval.end_seconds)},
         {"requests_per_second", Round(interval.requests_per_second)},
         {"errors", interval.errors},
         {"p50_us", interval.p50_us},
         {"p99_us", interval.p99_us}});
  }
  if (report.sweep) json["sweep"] = SweepJson(*report.sweep);
  return flags::JsonLine(json);
}

}  // namespace rowcall::loadtest
