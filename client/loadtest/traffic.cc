#include "client/loadtest/traffic.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <string_view>
#include <utility>

#include "client/loadtest/distribution.h"
#include "client/loadtest/id_log.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/storage/table_info.h"

namespace rowcall::loadtest {
namespace {

bool IsPooled(const QuerySpec& spec) {
  return spec.fixed.combiner != Combiner::kNone;
}

int64_t BatchOf(const QuerySpec& spec) {
  if (spec.fixed.top_k) return spec.fixed.top_k->vectors;
  return spec.batch.value_or(IsPooled(spec) ? 32 : 1024);
}

int64_t DrawSize(const BagSize& bag, Random& random) {
  return bag.least + random.Below(bag.most - bag.least + 1);
}

std::vector<float> DrawFloats(int64_t count, double least, Random& random) {
  std::vector<float> values(count);
  for (float& value : values) {
    value = static_cast<float>(least + 2 * random.Fraction());
  }
  return values;
}

absl::StatusOr<Keys> KeysOf(const TableInfo& table,
                            const Traffic::Options& options) {
  if (table.key_type == KeyType::kDense) return Keys();
  const auto found = options.keys.find(table.name);
  if (found == options.keys.end()) {
    return InvalidArgument(
        "table {} is keyed; give its source or --keys NAME=FILE to draw keys "
        "from, or --replay a log of them",
        Quote(table.name));
  }
  if (found->second.type != table.key_type) {
    return InvalidArgument(
        "table {} has {} keys, but those given for it are of the other kind",
        Quote(table.name),
        table.key_type == KeyType::kString ? "string" : "integer");
  }
  return found->second;
}

}  // namespace

// The ids of one query, for request after request.
class Traffic::Feed {
 public:
  Feed(const QuerySpec& spec, uint64_t seed) : spec_(spec), random_(seed) {}

  absl::Status Draw(const TableInfo& table, const Options& options,
                    int64_t requests) {
    ASSIGN_OR_RETURN(source_, KeysOf(table, options));
    const bool dense = table.key_type == KeyType::kDense;
    const int64_t rows =
        std::min(dense ? table.rows : source_.size(), options.max_rows);
    if (rows == 0) {
      return InvalidArgument("table {} has no rows to draw from",
                             Quote(table.name));
    }

    const int64_t batch = BatchOf(spec_);
    int64_t count = requests * batch;
    if (spec_.bag) {
      lengths_.resize(count);
      for (int64_t& length : lengths_) length = DrawSize(*spec_.bag, random_);
      count = std::reduce(lengths_.begin(), lengths_.end());
    }

    const RowSampler sampler(rows, spec_.skew);
    for (int64_t i = 0; i < count; ++i) {
      const bool lacking =
          spec_.missing > 0 && random_.Fraction() < spec_.missing;
      const int64_t row = sampler.Draw(random_);
      if (table.key_type == KeyType::kString) {
        keys_.push_back(lacking ? "\x01no such key" : source_.StringAt(row));
      } else if (lacking) {
        ids_.push_back(static_cast<int64_t>(random_.Next() >> 2 | 1ULL << 62));
      } else {
        ids_.push_back(dense ? row : source_.IntegerAt(row));
      }
    }
    Cut(count, batch);
    return absl::OkStatus();
  }

  absl::Status Replay(const TableInfo& table) {
    ASSIGN_OR_RETURN(IdLog log, ReadIdLog(spec_.replay, table.key_type));
    const int64_t count = log.size();
    ids_ = std::move(log.ids);
    logged_keys_ = std::move(log.keys);
    keys_.assign(logged_keys_.begin(), logged_keys_.end());

    if (spec_.bag) {
      for (int64_t left = count; left > 0; left -= lengths_.back()) {
        lengths_.push_back(std::min(left, DrawSize(*spec_.bag, random_)));
      }
    } else if (IsPooled(spec_)) {
      lengths_ = std::move(log.lengths);
    } else if (!spec_.batch && std::ranges::max(log.lengths) > 1) {
      for (const int64_t length : log.lengths) {
        if (length > 0) starts_.push_back(starts_.back() + length);
      }
      return absl::OkStatus();
    }
    Cut(count, BatchOf(spec_));
    return absl::OkStatus();
  }

  void DrawWeightsAndVector(const TableInfo& table) {
    if (spec_.weighted) {
      int64_t most = 0;
      for (size_t i = 1; i < starts_.size(); ++i) {
        most = std::max(most, starts_[i] - starts_[i - 1]);
      }
      weights_ = DrawFloats(most, 0.25, random_);
    }
    if (spec_.fixed.top_k) {
      const auto width = static_cast<int64_t>(FormatOf(table).width);
      vector_ =
          DrawFloats(kRankedRequests * BatchOf(spec_) * width, -1, random_);
    } else if (spec_.scored) {
      Dims shape = table.row_shape;
      if (const auto& columns = spec_.fixed.columns;
          columns && !shape.empty()) {
        shape.back() = columns->end - columns->begin;
      }
      int64_t width = 1;
      for (const int64_t size : shape) width *= size;
      vector_ = DrawFloats(width, -1, random_);
    }
  }

  const Query& fixed() const { return spec_.fixed; }

  int64_t Fill(int64_t number, Query& query) const {
    if (spec_.fixed.top_k) {
      const size_t size = vector_.size() / kRankedRequests;
      query.score_against =
          std::span(vector_).subspan(number % kRankedRequests * size, size);
      return BatchOf(spec_) * spec_.fixed.top_k->k;
    }
    const int64_t request = number % (std::ssize(starts_) - 1);
    const int64_t start = starts_[request];
    const int64_t count = starts_[request + 1] - start;
    if (keys_.empty()) {
      query.ids = std::span(ids_).subspan(start, count);
    } else {
      query.keys = std::span(keys_).subspan(start, count);
    }
    if (IsPooled(spec_)) query.lengths = BagsOf(request);
    if (spec_.weighted) query.weights = std::span(weights_).first(count);
    if (spec_.scored) query.score_against = std::span(vector_);
    return count;
  }

 private:
  std::span<const int64_t> BagsOf(int64_t request) const {
    const int64_t batch = BatchOf(spec_);
    const auto rest = std::span(lengths_).subspan(request * batch);
    return rest.first(std::min(batch, std::ssize(rest)));
  }

  // Cuts `count` ids into requests of `batch` ids or bags.
  void Cut(int64_t count, int64_t batch) {
    const int64_t items = IsPooled(spec_) ? std::ssize(lengths_) : count;
    for (int64_t request = 0; request * batch < items; ++request) {
      int64_t size = std::min(batch, count - starts_.back());
      if (IsPooled(spec_)) {
        const std::span<const int64_t> bags = BagsOf(request);
        size = std::reduce(bags.begin(), bags.end());
      }
      starts_.push_back(starts_.back() + size);
    }
  }

  QuerySpec spec_;
  Random random_;

  std::vector<int64_t> ids_;
  std::vector<std::string_view> keys_;  // Into one of the next two.
  Keys source_;
  std::vector<std::string> logged_keys_;

  std::vector<int64_t> starts_ = {0};  // Of each request's ids, then their end.
  std::vector<int64_t> lengths_;
  std::vector<float> weights_;
  std::vector<float> vector_;
};

absl::StatusOr<Traffic> Traffic::Create(const Workload& workload,
                                        const ModelInfo& model,
                                        const Options& options) {
  std::vector<TableInfo> tables;
  int64_t ids = 0;
  int64_t rows = 0;
  for (const QuerySpec& spec : workload.queries) {
    ASSIGN_OR_RETURN(tables.emplace_back(), FindTable(model, spec.fixed.table));
    ids += BatchOf(spec) * (spec.bag ? spec.bag->most : 1);
    rows += tables.back().rows;
    if (ids > options.max_ids && spec.replay.empty()) {
      return InvalidArgument(
          "a request would have {} ids or more, and the cluster takes {}; "
          "lower --batch, or raise the servers' --max-ids",
          ids, options.max_ids);
    }
  }
  // Small tables are covered many times over by fewer ids.
  const int64_t total = std::min(options.ids_to_draw, (1 << 18) + 16 * rows);
  const int64_t requests = std::max<int64_t>(total / ids, 2);

  Traffic traffic;
  Random seeds(options.seed);
  for (size_t i = 0; i < tables.size(); ++i) {
    const QuerySpec& spec = workload.queries[i];
    auto feed = std::make_shared<Feed>(spec, seeds.Next());
    if (!spec.fixed.top_k) {
      RETURN_IF_ERROR(spec.replay.empty()
                          ? feed->Draw(tables[i], options, requests)
                          : feed->Replay(tables[i]));
    }
    feed->DrawWeightsAndVector(tables[i]);
    traffic.feeds_.push_back(std::move(feed));
  }
  return traffic;
}

int64_t Traffic::Fill(int64_t number, std::vector<Query>& queries) const {
  int64_t ids = 0;
  for (size_t i = 0; i < feeds_.size(); ++i) {
    if (i == queries.size()) queries.push_back(feeds_[i]->fixed());
    ids += feeds_[i]->Fill(number, queries[i]);
  }
  return ids;
}

absl::StatusOr<TableInfo> FindTable(const ModelInfo& model,
                                    const std::string& name) {
  std::string names;
  for (const TableInfo& table : model.tables) {
    if (table.name == name) return table;
    names += (names.empty() ? "" : ", ") + Quote(table.name);
  }
  return NotFound("model {} has no table {}; it has {}", Quote(model.name),
                  Quote(name), names);
}

}  // namespace rowcall::loadtest
