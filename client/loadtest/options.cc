#include "client/loadtest/options.h"

#include <algorithm>
#include <array>
#include <deque>
#include <utility>

#include "client/loadtest/workload_file.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "flags/program.h"
#include "flags/shared_flags.h"

namespace rowcall::loadtest {
namespace {

using flags::CommandLine;
using flags::UsageError;

constexpr const char* kExamples = R"(Examples:
  rowcall-loadtest --target 127.0.0.1:7400 items --table items=items.npy
  rowcall-loadtest items --bag 80 --zipf 1.05 --rate 500 --max-p99 5ms
  rowcall-loadtest items --sweep 2ms --html report.html
  rowcall up $(rowcall-loadtest --workload rm1 --create rm1) &
  rowcall-loadtest --workload rm1 --verify)";

flags::Value Microseconds(std::optional<double>* target) {
  return {[=](std::string_view text) {
    absl::Duration duration;
    RETURN_IF_ERROR(flags::Duration(&duration).set(text));
    *target = absl::ToDoubleMicroseconds(duration);
    return absl::OkStatus();
  }};
}

flags::Value Rate(std::optional<double>* target) {
  return {[=](std::string_view text) {
    return flags::Number(&target->emplace(), 0).set(text);
  }};
}

// Holds the flags' raw values until they can be checked against each other.
class Parser {
 public:
  explicit Parser(CommandLine& line) : line_(line) {}

  absl::StatusOr<Options> Parse() {
    AddRequestFlags();
    AddLoadFlags();
    AddClusterFlags();
    AddVerificationFlags();
    AddReportFlags();
    line_.Footer(kExamples);
    RETURN_IF_ERROR(line_.Parse());
    RETURN_IF_ERROR(CheckConflicts());
    RETURN_IF_ERROR(SetLoad());
    RETURN_IF_ERROR(SetWorkload());
    options_.verify = options_.verify || line_.Has("--table") ||
                      line_.Has("--repository") || line_.Has("--verify-seed") ||
                      line_.Has("--verify-init");
    return std::move(options_);
  }

 private:
  // A query's setting that was given as a flag.
  struct Override {
    const Field* field;
    std::string flag;
    std::string value;
    bool on = false;
  };

  void AddRequestFlags() {
    line_.Add("TABLE", flags::Text(&table_), "Needless if there is only one")
        .Optional();
    line_.Group("Requests");
    line_.Add("--workload", "FILE", flags::Text(&workload_),
              "Many queries a request: a file, or rm1, rm2 or dlrm-v2");
    line_.Add("--create", "DIR", flags::Text(&options_.create),
              "Only write the workload's tables there, and print their flags");
    flags::Value max_rows = flags::Integer(&options_.max_rows, 1);
    max_rows.default_text.clear();
    line_.Add("--max-rows", "N", max_rows,
              "Create, and draw from, at most this many rows of each table");
    line_.Add("--seed", "N", flags::Integer(&options_.seed),
              "The same seed gives the same requests, or the same tables");
    line_.Add("--draw", "N",
              flags::Integer(&options_.ids_to_draw, 1, 1ULL << 32),
              "Draw at most this many ids, which then repeat; by default 8M, "
              "or 64M if a table is on disk");

    line_.Group("Each query");
    for (const Field& field : Fields()) {
      if (field.help.empty()) continue;
      Override& given = overrides_.emplace_back(
          Override{&field, "--" + std::string(field.name)});
      std::ranges::replace(given.flag, '_', '-');
      if (field.value_name.empty()) {
        line_.Add(given.flag, &given.on, std::string(field.help));
        continue;
      }
      const auto set = [&given](std::string_view text) {
        given.value = text;
        QuerySpec scratch;
        return given.field->set(text, scratch);
      };
      line_.Add(given.flag, std::string(field.value_name), flags::Value{set},
                std::string(field.help));
    }
  }

  void AddLoadFlags() {
    options_.load.concurrency = 4;
    line_.Group("Load");
    line_.Add("--concurrency", "C",
              flags::Integer(&options_.load.concurrency, 1, 4096),
              "Callers that each send as soon as they have their last reply");
    flags::Value rate = flags::Number(&options_.load.rate, 0.001, 1e8);
    rate.default_text.clear();
    line_.Add("--rate", "R", rate,
              "Send R requests a second, however long the replies take");
    line_.Add("--sweep", "P99", Microseconds(&options_.sweep_p99_us),
              "Find the highest rate with a p99 within this, such as 5ms");
    line_.Add("--duration", "TIME", flags::Duration(&duration_),
              "How long to measure; 3s for each step of a sweep");
    flags::Value warmup = flags::Duration(&warmup_);
    warmup.default_text.clear();
    line_.Add("--warmup", "TIME", warmup,
              "How long to send before that (a tenth of --duration)");
  }

  void AddClusterFlags() {
    Request& envelope = options_.envelope;
    flags::AddTargetFlags(line_, &options_.cluster.targets,
                          &options_.cluster.credentials);
    line_.Group("Cluster");
    line_.Add("--api", "auto|router|public",
              flags::Choice(&options_.api, {{"auto", Api::kAuto},
                                            {"router", Api::kRouter},
                                            {"public", Api::kPublic}}),
              "auto takes the Router if the targets hold every shard");
    line_.Add("--transport", "auto|grpc",
              flags::TransportChoice(&options_.cluster.transport),
              "auto has the Router use the direct transport where it can");
    line_.Add("--model", "NAME", flags::Text(&envelope.model),
              "Needless if there is only one");
    line_.Add("--timeout", "TIME", flags::Duration(&envelope.timeout),
              "Each request's deadline");
    line_.Add("--connect-timeout", "TIME",
              flags::Duration(&options_.cluster.connect_timeout),
              "How long to wait for the cluster at the start");
    line_.Add("--allow-partial", &envelope.allow_partial,
              "Accept replies that lack a failed shard's rows");
  }

  void AddVerificationFlags() {
    flags::AddSourceFlags(line_, &options_.tables, &options_.repository);
    line_.Group("Verification (a source turns it on)");
    line_.Add("--verify", &options_.verify,
              "Check every reply; with no source, against generated rows");
    line_.Add("--verify-seed", "S", flags::Integer(&options_.verify_seed),
              "The --seed that the tables were created with");
    line_.Add("--verify-init", "uniform|normal",
              flags::Choice(&options_.verify_init, {{"uniform", Init::kUniform},
                                                    {"normal", Init::kNormal}}),
              "The --init that they were created with");
  }

  void AddReportFlags() {
    Thresholds& bounds = options_.thresholds;
    line_.Group("Report");
    line_.Add("--json", &options_.json, "Print it as JSON");
    line_.Add("--html", "FILE", flags::Text(&options_.html),
              "Also write it as a page with charts");
    line_.Group("Thresholds (the exit status is 1 if one is crossed)");
    line_.Add("--max-error-rate", "FRACTION",
              flags::Number(&bounds.max_error_rate, 0, 1),
              "The share of requests that may fail");
    line_.Add("--max-p50", "TIME", Microseconds(&bounds.max_p50_us),
              "The highest median latency");
    line_.Add("--max-p99", "TIME", Microseconds(&bounds.max_p99_us),
              "The highest p99");
    line_.Add("--max-p999", "TIME", Microseconds(&bounds.max_p999_us),
              "The highest p99.9");
    line_.Add("--min-requests-per-second", "R",
              Rate(&bounds.min_requests_per_second), "The lowest request rate");
    line_.Add("--min-rows-per-second", "R", Rate(&bounds.min_rows_per_second),
              "The lowest row rate");
  }

  absl::Status CheckConflicts() const {
    constexpr auto kConflicts =
        std::to_array<std::pair<const char*, const char*>>({
            {"TABLE", "--workload"},
            {"--rate", "--concurrency"},
            {"--rate", "--sweep"},
            {"--table", "--repository"},
            {"--table", "--verify-seed"},
            {"--table", "--verify-init"},
            {"--repository", "--verify-seed"},
            {"--repository", "--verify-init"},
        });
    for (const auto& [one, other] : kConflicts) {
      if (line_.Has(one) && line_.Has(other)) {
        return UsageError("give {} or {}, not both", one, other);
      }
    }
    if (line_.Has("--create") && !line_.Has("--workload")) {
      return UsageError("--create needs a --workload");
    }
    // Here --keys also stands alone, to say which keys to ask for.
    flags::TableFlags source = options_.tables;
    source.keys.clear();
    return flags::CheckSource(source, options_.repository);
  }

  absl::Status SetLoad() {
    if (options_.sweep_p99_us && !line_.Has("--duration")) {
      duration_ = absl::Seconds(3);
    }
    if (duration_ <= absl::ZeroDuration()) {
      return UsageError("--duration must be more than 0");
    }
    if (!line_.Has("--warmup")) warmup_ = duration_ / 10;
    // Longer times would overflow the clock.
    const absl::Duration longest = absl::Hours(24 * 365 * 10);
    options_.load.duration =
        absl::ToChronoNanoseconds(std::min(duration_, longest));
    options_.load.warmup =
        absl::ToChronoNanoseconds(std::min(warmup_, longest));
    return absl::OkStatus();
  }

  absl::Status SetWorkload() {
    Workload& workload = options_.workload;
    if (line_.Has("--workload")) {
      ASSIGN_OR_RETURN(workload, ReadWorkload(workload_));
    } else {
      workload.queries.emplace_back().fixed.table = table_;
    }
    for (QuerySpec& spec : workload.queries) {
      for (const Override& given : overrides_) {
        if (!line_.Has(given.flag)) continue;
        const bool is_switch = given.field->value_name.empty();
        RETURN_IF_ERROR(given.field->set(
            is_switch ? fmt::format("{}", given.on) : given.value, spec));
      }
      const absl::Status status = Complete(spec);
      RETURN_IF_ERROR(flags::AsUsageError(
          workload.name.empty()
              ? status
              : Annotate(status, "table " + Quote(spec.fixed.table))));
    }
    return absl::OkStatus();
  }

  CommandLine& line_;
  Options options_;
  std::string table_;
  std::string workload_;
  std::deque<Override> overrides_;
  absl::Duration duration_ = absl::Seconds(10);
  absl::Duration warmup_;
};

}  // namespace

absl::StatusOr<Options> ParseOptions(CommandLine& line) {
  return Parser(line).Parse();
}

}  // namespace rowcall::loadtest
