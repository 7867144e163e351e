#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>

#include "client/loadtest/chart.h"
#include "client/loadtest/recorder.h"
#include "client/loadtest/report.h"
#include "core/base/text.h"
#include "fmt/format.h"
#include "fmt/ranges.h"

namespace rowcall::loadtest {
namespace {

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --ink: #1d2530; --soft: #5b6675;
  --line: #dde2e9; --page: #f5f6f8; --card: #fff; --blue: #2166c4;
  --amber: #b86200; --red: #c22828; --green: #19753c }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ee; --soft: #9aa5b4;
  --line: #333c48; --page: #14181e; --card: #1d232b; --blue: #6aa6f8;
  --amber: #f0a444; --red: #f47070; --green: #5cc885 } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink);
  background: var(--page); max-width: 1120px; margin: 0 auto; padding: 24px;
  overflow-wrap: anywhere }
h1 { font-size: 24px; margin: 0 0 16px }
h2 { font-size: 16px; margin: 0 0 10px }
section, .figures div, .note { background: var(--card); padding: 14px 16px;
  border: 1px solid var(--line); border-radius: 8px }
.note { border-left: 5px solid; margin: 0 0 12px; padding: 10px 16px }
.figures, main { display: grid; gap: 12px; margin-bottom: 12px }
.figures { grid-template-columns: repeat(auto-fit, minmax(150px, 1fr));
  color: var(--soft) }
.figures b { display: block; font-size: 24px; color: var(--ink) }
main { grid-template-columns: repeat(auto-fit, minmax(min(100%, 440px), 1fr)) }
table { border-collapse: collapse; width: 100% }
th, td { padding: 3px 14px 3px 0; text-align: left; vertical-align: top }
th { font-weight: normal; color: var(--soft); white-space: nowrap }
.bar { background: currentColor; height: 14px; margin-top: 4px }
svg text { font-size: 12px; fill: var(--soft) }
circle { fill: currentColor }
polyline { fill: none; stroke: currentColor; stroke-width: 1.8 }
.grid { stroke: var(--line) }
.bound { stroke: var(--red); stroke-dasharray: 5 4 }
.legend { margin: 0; font-size: 13px; color: var(--soft) }
.legend span { margin-right: 16px }
.main { color: var(--blue) } .tail { color: var(--amber) }
.bad { color: var(--red) } .good { color: var(--green) }
</style>
)";

std::string Section(std::string_view title, std::string_view html) {
  return fmt::format("<section><h2>{}</h2>{}</section>\n", title, html);
}

Axis LatencyAxis() { return {"latency", FormatLatency, true}; }

Axis TimeAxis() {
  return {"seconds", [](double at) { return fmt::format("{:.4g}", at); }};
}

std::string Verdict(const Report& report) {
  std::string html;
  const auto note = [&](std::string_view style, std::string_view label,
                        std::string_view text) {
    html += fmt::format("<p class=\"note {}\"><b>{}</b> {}</p>\n", style, label,
                        EscapeHtml(text));
  };
  if (report.failures.empty()) note("good", "Passed", "");
  for (const std::string& text : report.failures) note("bad", "Failed:", text);
  for (const std::string& text : report.warnings) {
    note("tail", "Warning:", text);
  }
  return html;
}

std::string Figures(const Measurement& run) {
  std::string html = R"(<div class="figures">)";
  const auto add = [&](std::string_view label, const std::string& value) {
    html += fmt::format("<div><b>{}</b>{}</div>", value, label);
  };
  add("rows/s", FormatRate(run.RowsPerSecond()));
  add("requests/s", FormatRate(run.RequestsPerSecond()));
  for (const double percent : {50.0, 99.0, 99.9}) {
    add(fmt::format("p{}", percent),
        FormatLatency(run.latency.Percentile(percent)));
  }
  add("errors", std::to_string(run.errors));
  return html + "</div>\n";
}

std::string Facts(const Report& report) {
  auto lines = Summarize(report);
  std::vector<std::string> tables;
  tables.reserve(report.tables.size());
  for (const std::string& table : report.tables) tables.push_back(Quote(table));
  lines.emplace_back("tables", fmt::format("{}", fmt::join(tables, ", ")));
  lines.emplace_back("targets",
                     fmt::format("{}", fmt::join(report.targets, ", ")));
  std::string html;
  for (const auto& [label, text] : lines) {
    html +=
        fmt::format("<tr><th>{}</th><td>{}</td></tr>", label, EscapeHtml(text));
  }
  return "<table>" + html + "</table>";
}

// A sweep has a point for each step; a single run, one for each interval.
std::string LatencyAgainstThroughput(const Report& report) {
  const bool swept = report.sweep.has_value();
  Chart chart{{"requests/s", FormatRate},
              LatencyAxis(),
              {{"p50", "main", {}, swept}, {"p99", "tail", {}, swept}}};
  const auto add = [&](double rate, double p50, double p99) {
    if (rate == 0) return;
    chart.series[0].points.emplace_back(rate, p50);
    chart.series[1].points.emplace_back(rate, p99);
  };
  if (swept) {
    chart.bound = report.sweep->p99_bound_us;
    for (const Measurement& step : report.sweep->steps) {
      add(step.RequestsPerSecond(), step.latency.Percentile(50),
          step.latency.Percentile(99));
    }
    return chart.ToHtml();
  }
  for (const Interval& interval : report.result.timeline) {
    add(interval.requests_per_second, interval.p50_us, interval.p99_us);
  }
  return chart.ToHtml() +
         R"(<p class="legend">A point for each interval of the run. )"
         "--sweep draws the whole curve.</p>";
}

// Each further nine of the percentile gets the same width.
std::string Percentiles(const Histogram& latency) {
  const auto percent = [](double nines) {
    return 100 - std::pow(10, 2 - nines);
  };
  Series curve{"latency of successful requests", "main"};
  const double most = std::log10(static_cast<double>(latency.count()));
  for (int step = 0; step <= 40 && step <= 8 * std::ceil(most); ++step) {
    const double nines = step / 8.0;
    curve.points.emplace_back(nines, latency.Percentile(percent(nines)));
  }
  const auto label = [&](double nines) {
    return fmt::format("p{:.5g}", percent(nines));
  };
  return Chart{{"percentile", label, false, 1}, LatencyAxis(), {curve}}
      .ToHtml();
}

std::string Timeline(const Measurement& run) {
  Series succeeded{"succeeded", "main"};
  Series failed{"failed", "bad"};
  Series p50{"p50", "main"};
  Series p99{"p99", "tail"};
  double start = 0;
  for (const Interval& interval : run.timeline) {
    const double end = interval.end_seconds;
    succeeded.points.emplace_back(end, interval.requests_per_second);
    if (run.errors > 0) {
      failed.points.emplace_back(
          end, static_cast<double>(interval.errors) / (end - start));
    }
    if (interval.requests_per_second > 0) {
      p50.points.emplace_back(end, interval.p50_us);
      p99.points.emplace_back(end, interval.p99_us);
    }
    start = end;
  }
  const Chart rates{
      TimeAxis(), {"requests/s", FormatRate}, {succeeded, failed}};
  const Chart latencies{TimeAxis(), LatencyAxis(), {p50, p99}};
  return Section("Requests a second over time", rates.ToHtml()) +
         Section("Latency over time", latencies.ToHtml());
}

std::string Shards(const Measurement& run) {
  if (run.shards.empty()) {
    return "<p>Only the Router sees the shards. List them all in --target.</p>";
  }
  const int64_t most = std::ranges::max(run.shards, {}, &ShardLoad::ids).ids;
  std::string html =
      R"(<table><tr><th>shard</th><th style="width: 45%"></th><th>ids/s</th>)"
      "<th>p99</th></tr>";
  for (size_t i = 0; i < run.shards.size(); ++i) {
    const ShardLoad& shard = run.shards[i];
    const bool hot = IsHot(run, i);
    html += fmt::format(
        R"(<tr><td>{}{}</td><td><div class="bar {}" style="width: {}%"></div>)"
        "</td><td>{}</td><td>{}</td></tr>",
        i, hot ? R"( <b class="tail">hot</b>)" : "", hot ? "tail" : "main",
        100 * shard.ids / std::max<int64_t>(most, 1),
        FormatRate(run.PerSecond(shard.ids)),
        FormatLatency(shard.latency.Percentile(99)));
  }
  return html + "</table>";
}

std::string HottestIds(const Report& report) {
  std::string html;
  for (const IdSummary& ids : report.ids) {
    html += fmt::format("<tr><th>{}</th><td>{}</td></tr>",
                        EscapeHtml(Quote(ids.table)),
                        EscapeHtml(FormatHottest(ids)));
  }
  return "<table>" + html + "</table>";
}

}  // namespace

std::string ToHtml(const Report& report) {
  const Measurement& run = report.result;
  std::string html(kHead);
  html +=
      fmt::format("<title>{0}</title>\n<h1>{0}</h1>\n",
                  EscapeHtml("Rowcall load test: " + Quote(report.workload)));
  html += Verdict(report) + Figures(run) + "<main>\n";
  html +=
      Section("Latency against throughput", LatencyAgainstThroughput(report));
  html += Section("Percentiles", Percentiles(run.latency));
  html += Timeline(run);
  html += Section("Load per shard", Shards(run));
  html += Section("Hottest ids", HottestIds(report));
  html += Section("This run", Facts(report));
  return html + "</main>\n</html>\n";
}

}  // namespace rowcall::loadtest
