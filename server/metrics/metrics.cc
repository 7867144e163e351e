#include "server/metrics/metrics.h"

#include <algorithm>
#include <array>
#include <exception>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "net/transport/transport.h"
#include "prometheus/collectable.h"
#include "prometheus/exposer.h"
#include "server/metrics/scrape.h"

namespace rowcall {
namespace {

using std::chrono::nanoseconds;

// Sets of instruments that are made when first used. Thread-safe.
template <typename Key, typename Instruments>
class Labelled {
 public:
  template <typename Function>
  void Update(const Key& key, Function update) {
    {
      const std::shared_lock lock(mutex_);
      if (const auto found = sets_.find(key); found != sets_.end()) {
        return update(found->second);
      }
    }
    const std::scoped_lock lock(mutex_);
    update(sets_[key]);
  }

  template <typename Function>
  void ForEach(Function visit) const {
    const std::shared_lock lock(mutex_);
    for (const auto& [key, instruments] : sets_) visit(key, instruments);
  }

  void Erase(const Key& key) {
    const std::scoped_lock lock(mutex_);
    sets_.erase(key);
  }

 private:
  mutable std::shared_mutex mutex_;
  std::map<Key, Instruments> sets_;
};

struct Outcomes {
  static constexpr int kCodes =
      static_cast<int>(absl::StatusCode::kUnauthenticated) + 1;

  void Add(absl::StatusCode code, nanoseconds time) {
    const auto index = static_cast<size_t>(code);
    by_code[index < kCodes ? index
                           : static_cast<size_t>(absl::StatusCode::kUnknown)]
        .Add();
    // Refusals are quick, and would make an overloaded server look fast.
    if (code == absl::StatusCode::kOk) latency.Add(time);
  }

  // Every code is there from the start: rate() misses a series' first rise.
  void AddTo(Scrape& scrape, std::string_view api) const {
    const prometheus::ClientMetric::Label label{"api", std::string(api)};
    for (int code = 0; code < kCodes; ++code) {
      scrape.Add(
          "rowcall_requests_total", "Lookups that have ended.",
          by_code[code].value(),
          {label, {"code", absl::StatusCodeToString(absl::StatusCode{code})}});
    }
    scrape.Add("rowcall_request_duration_seconds",
               "The time that successful lookups took.", latency, {label});
  }

  std::array<Counter, kCodes> by_code;
  LatencyHistogram latency;
};

struct TableReads {
  void Add(int64_t asked, int64_t not_found) {
    ids.Add(asked);
    if (not_found > 0) missing.Add(not_found);
  }

  Counter ids;
  Counter missing;
};

// One of the two services.
struct Api {
  using Table = std::pair<std::string, std::string>;  // The model comes first.

  std::string_view name;
  Outcomes outcomes;
  Labelled<Table, TableReads> tables;
};

struct ShardAnswers {
  Counter ids;
  LatencyHistogram latency;
};

// Serves the metrics over HTTP for as long as it exists.
class Exporter {
 public:
  using Collect = std::function<std::vector<prometheus::MetricFamily>()>;

  // Throws if it cannot listen.
  Exporter(const std::string& address, Collect collect)
      : source_(std::make_shared<Source>(std::move(collect))),
        exposer_(address) {
    exposer_.RegisterCollectable(source_);
  }

 private:
  struct Source : prometheus::Collectable {
    explicit Source(Exporter::Collect function)
        : collect(std::move(function)) {}
    std::vector<prometheus::MetricFamily> Collect() const override {
      return collect();
    }
    Exporter::Collect collect;
  };

  std::shared_ptr<Source> source_;
  prometheus::Exposer exposer_;
};

// Counts what the services and the router report, for the Exporter to collect.
class LiveMetrics : public Metrics {
 public:
  LiveMetrics() {
    streams_.try_emplace(kDirectName);
    streams_.try_emplace(kGrpcName);
  }

  absl::StatusOr<std::shared_ptr<void>> Export(
      const MetricSources& sources) override {
    sources_.emplace(sources);
    const std::string& address = sources.flags.options.metrics_listen;
    try {
      return std::make_shared<Exporter>(address, [this] { return Collect(); });
    } catch (const std::exception& error) {
      return Unavailable("cannot serve metrics on {}: {}", address,
                         address.starts_with('[')
                             ? "the HTTP library may be built without IPv6, "
                               "as Debian 12's is; give an IPv4 address"
                             : error.what());
    }
  }

  void OnLookup(const Request& request, const absl::StatusOr<Reply>& reply,
                nanoseconds latency) override {
    public_.outcomes.Add(reply.status().code(), latency);
    if (!reply.ok()) return;
    if (!reply->failed_shards.empty()) partial_replies_.Add();

    std::string model = request.model;
    if (model.empty()) {
      const auto only = sources_->router.ServingModel(model);
      if (only == nullptr) return;
      model = only->name;
    }
    for (size_t i = 0; i < reply->results.size(); ++i) {
      const Query& query = request.queries[i];
      public_.tables.Update({model, query.table}, [&](TableReads& reads) {
        reads.Add(query.ids.size() + query.keys.size(),
                  reply->results[i].missing.size());
      });
    }
  }

  void OnShardCall(absl::StatusCode code, nanoseconds latency) override {
    shard_.outcomes.Add(code, latency);
  }

  void OnShardQuery(const ModelInfo& model, const TableInfo& table, int64_t ids,
                    int64_t missing) override {
    shard_.tables.Update({model.name, table.name},
                         [&](TableReads& reads) { reads.Add(ids, missing); });
  }

  void OnShardAnswer(int shard, int64_t ids, nanoseconds latency) override {
    answers_.Update(shard, [&](ShardAnswers& answers) {
      answers.ids.Add(ids);
      answers.latency.Add(latency);
    });
  }

  void OnRouterStreams(std::string_view transport, int change) override {
    streams_.at(transport) += change;
  }

  void OnDiskRead(bool succeeded, nanoseconds latency) override {
    succeeded ? disk_reads_.Add(latency) : disk_errors_.Add();
  }

  void OnShed() override { shed_.Add(); }
  void OnRetry() override { retries_.Add(); }
  void OnHedge() override { hedges_.Add(); }

 private:
  bool IsServed(const Api::Table& table) const {
    const auto has_it = [&](const std::shared_ptr<const ModelInfo>& model) {
      return model != nullptr && model->name == table.first &&
             std::ranges::binary_search(model->tables, table.second, {},
                                        &TableInfo::name);
    };
    return has_it(sources_->router.ServingModel(table.first)) ||
           std::ranges::any_of(sources_->catalog.report()->versions, has_it);
  }

  void AddApi(Api& api, Scrape& scrape) {
    api.outcomes.AddTo(scrape, api.name);

    // The router is not called under the lock that its own callers take.
    std::vector<Api::Table> tables;
    api.tables.ForEach([&](const Api::Table& table, const TableReads&) {
      tables.push_back(table);
    });
    for (const Api::Table& table : tables) {
      if (!IsServed(table)) api.tables.Erase(table);
    }

    api.tables.ForEach([&](const Api::Table& table, const TableReads& reads) {
      const Scrape::Labels labels = {{"api", std::string(api.name)},
                                     {"model", table.first},
                                     {"table", table.second}};
      scrape.Add("rowcall_ids_total", "Ids looked up, each one row.",
                 reads.ids.value(), labels);
      scrape.Add("rowcall_missing_ids_total",
                 "Those of them that the table does not have.",
                 reads.missing.value(), labels);
    });
  }

  std::vector<prometheus::MetricFamily> Collect() {
    Scrape scrape;
    AddApi(public_, scrape);
    AddApi(shard_, scrape);
    for (const auto& [transport, count] : streams_) {
      scrape.Add("rowcall_shard_streams",
                 "Streams that routers have open to this server.", count.load(),
                 {{"transport", std::string(transport)}});
    }
    scrape.Add("rowcall_shed_requests_total",
               "Lookups refused or dropped for overload.", shed_.value());
    scrape.Add("rowcall_partial_replies_total",
               "Replies that went without a failed shard.",
               partial_replies_.value());
    scrape.Add("rowcall_router_retries_total",
               "Shard calls made again after a failure.", retries_.value());
    scrape.Add("rowcall_router_hedges_total",
               "Slow shard calls also sent to a second replica.",
               hedges_.value());
    answers_.ForEach([&](int shard, const ShardAnswers& answers) {
      const Scrape::Labels labels = {{"shard", std::to_string(shard)}};
      scrape.Add("rowcall_router_ids_total", "Ids that a shard has answered.",
                 answers.ids.value(), labels);
      scrape.Add("rowcall_router_shard_duration_seconds",
                 "The time that a shard's answers took to come.",
                 answers.latency, labels);
    });
    if (sources_->disk != nullptr) {
      scrape.Add("rowcall_disk_read_duration_seconds",
                 "The time that successful reads of a block took.",
                 disk_reads_);
      scrape.Add("rowcall_disk_read_errors_total",
                 "Reads that failed, came short or had a wrong checksum.",
                 disk_errors_.value());
    }
    AddState(*sources_, scrape);
    return std::move(scrape).Finish();
  }

  std::optional<MetricSources> sources_;
  Api public_{"public"};
  Api shard_{"shard"};
  Labelled<int, ShardAnswers> answers_;
  std::map<std::string_view, std::atomic<int>> streams_;  // By transport.
  Counter shed_;
  Counter partial_replies_;
  Counter retries_;
  Counter hedges_;
  LatencyHistogram disk_reads_;
  Counter disk_errors_;
};

// Stands in when metrics are off, so that no caller has to check.
class NoMetrics : public Metrics {
 public:
  absl::StatusOr<std::shared_ptr<void>> Export(const MetricSources&) override {
    return std::shared_ptr<void>();
  }
  void OnLookup(const Request&, const absl::StatusOr<Reply>&,
                nanoseconds) override {}
  void OnShardCall(absl::StatusCode, nanoseconds) override {}
  void OnShardQuery(const ModelInfo&, const TableInfo&, int64_t,
                    int64_t) override {}
  void OnShardAnswer(int, int64_t, nanoseconds) override {}
  void OnRouterStreams(std::string_view, int) override {}
  void OnDiskRead(bool, nanoseconds) override {}
  void OnShed() override {}
  void OnRetry() override {}
  void OnHedge() override {}
};

}  // namespace

std::unique_ptr<Metrics> Metrics::Create(bool enabled) {
  if (enabled) return std::make_unique<LiveMetrics>();
  return std::make_unique<NoMetrics>();
}

}  // namespace rowcall
