// What a load test found, whether that passes, and the forms it is shown in.

#ifndef ROWCALL_CLIENT_LOADTEST_REPORT_H_
#define ROWCALL_CLIENT_LOADTEST_REPORT_H_

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "client/loadtest/id_summary.h"
#include "client/loadtest/recorder.h"
#include "client/loadtest/sweep.h"

namespace rowcall::loadtest {

struct Thresholds {
  double max_error_rate = 0;
  std::optional<double> max_p50_us;
  std::optional<double> max_p99_us;
  std::optional<double> max_p999_us;
  std::optional<double> min_requests_per_second;
  std::optional<double> min_rows_per_second;
};

struct Report {
  std::string command;   // As a shell would take it.
  std::string date;      // When the run began, in UTC.
  std::string workload;  // The workload's name, or the table's.
  std::vector<std::string> tables;
  std::string model;
  std::vector<std::string> targets;
  std::string api;        // "router" or "public".
  std::string transport;  // At the end of the run, as TransportInUse().
  int shards = 1;
  bool verifying = false;
  bool interrupted = false;

  // For a sweep, this is the fastest step that met the bounds or, if none did,
  // the slowest step. Its counts of wrong replies and of versions that fell
  // cover all the steps.
  Measurement result;
  std::optional<Sweep> sweep;
  std::vector<IdSummary> ids;

  // Set by Judge().
  std::vector<std::string> failures;
  std::vector<std::string> warnings;
};

// Fills in the report's failures and warnings.
void Judge(const Thresholds& thresholds, Report& report);

// Whether the shard was asked for over 1.5 times the others' mean of ids.
bool IsHot(const Measurement& measurement, size_t shard);

// The first few, each with its share.
std::string FormatHottest(const IdSummary& ids);

// The main facts as labelled lines, for the text and the page alike.
std::vector<std::pair<std::string, std::string>> Summarize(
    const Report& report);

std::string ToText(const Report& report);
std::string ToJson(const Report& report);
// One page, with no scripts and nothing to fetch.
std::string ToHtml(const Report& report);

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_REPORT_H_
