#include "core/execute/scan.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <limits>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/base/assert.h"
#include "core/base/mutex.h"
#include "core/execute/cost.h"
#include "core/kernels/sift.h"
#include "core/storage/table_info.h"

namespace rowcall {
namespace {

// A copy of a list of ids, with the text of string keys.
template <typename Key>
class KeyCopy {
 public:
  explicit KeyCopy(const IdList& ids) {
    if constexpr (std::is_same_v<Key, int64_t>) {
      keys_.assign(ids.integers.begin(), ids.integers.end());
    } else {
      text_.reserve(ids.text_bytes());
      keys_.reserve(ids.size());
      for (const Key key : ids.strings) {
        text_.insert(text_.end(), key.begin(), key.end());
        keys_.emplace_back(text_.data() + text_.size() - key.size(),
                           key.size());
      }
    }
  }

  std::span<const Key> keys() const { return keys_; }

 private:
  std::vector<char> text_;
  std::vector<Key> keys_;
};

// All threads keep one list of the best so far for each vector. Its worst score
// is a floor that few rows pass, so they seldom need the lock.
template <typename Key>
class KeyedScan final : public Scan {
 public:
  KeyedScan(const TableInfo& table, const ShardQuery& query)
      : name_(table.name),
        dense_(table.key_type == KeyType::kDense),
        format_(FormatOf(table)),
        cosine_(query.operation == Operation::kTopCosine),
        k_(query.ranking->k),
        values_(query.factors.begin(), query.factors.end()),
        vectors_(values_.size() / format_.width),
        among_(query.ids),
        excluded_(query.ranking->excluded),
        excluded_lengths_(query.ranking->excluded_lengths.begin(),
                          query.ranking->excluded_lengths.end()),
        // The hits of a block, and its rows when widened, stay in the L2 cache.
        block_(std::clamp<size_t>(
            std::min(16384 / vectors_, 65536 / format_.width) / 48 * 48, 16,
            1536)),
        stretch_(block_ *
                 (kStretchCost / (block_ * IdCost(table, query)) + 1)) {}

  size_t Begin(const TableShard& shard) override {
    shard_ = &shard;
    places_ = among_.keys().empty() ? shard.places() : among_.keys().size();
    return left_ = std::max<size_t>((places_ + stretch_ - 1) / stretch_, 1);
  }

  absl::Status Run(size_t stretch) override {
    std::vector<double> floors = Prepare();
    std::vector<Key> keys(block_);
    std::vector<RowAddress> rows(block_);
    const auto hits =
        std::make_unique_for_overwrite<kernels::Hit[]>(block_ * vectors_);
    const uint64_t end = std::min(places_, (stretch + 1) * stretch_);
    for (uint64_t first = stretch * stretch_; first < end; first += block_) {
      const auto places = std::span(keys).first(std::min(block_, end - first));
      ASSIGN_OR_RETURN(const size_t count, List(first, places, rows.data()));
      if (count == 0) continue;
      const size_t passed = kernels::Sift({rows.data(), count}, format_,
                                          *probes_, floors, hits.get());
      if (passed == 0) continue;
      const MutexLock lock(mutex_);
      for (const kernels::Hit& hit : std::span(hits.get(), passed)) {
        Offer(hit.vector, {hit.score, keys[hit.row]});
      }
      floors = floors_;
    }
    return --left_ == 0 ? Finish() : absl::OkStatus();
  }

 private:
  static constexpr size_t kStretchCost = kTurnCost / 8;
  static constexpr uint32_t kEveryVector = ~uint32_t{0};

  // The first stretch does this, so that an event loop need not. Returns the
  // floors.
  std::vector<double> Prepare() {
    const MutexLock lock(mutex_);
    if (probes_) return floors_;
    probes_.emplace(values_, format_.width, cosine_);
    best_.resize(vectors_);
    floors_.assign(vectors_, -std::numeric_limits<double>::infinity());
    std::span<const Key> rest = excluded_.keys();
    barred_.reserve(rest.size());
    for (uint32_t vector = 0; vector < excluded_lengths_.size(); ++vector) {
      for (const Key key : rest.first(excluded_lengths_[vector])) {
        barred_.emplace(vector, key);
      }
      rest = rest.subspan(excluded_lengths_[vector]);
    }
    for (const Key key : rest) barred_.emplace(kEveryVector, key);
    return floors_;
  }

  // As TableShard::List(), but of the query's ids if it has any.
  absl::StatusOr<size_t> List(uint64_t first, std::span<Key> keys,
                              RowAddress* rows) {
    if (among_.keys().empty()) return shard_->List(first, keys, rows);
    const auto asked = among_.keys().subspan(first, keys.size());
    shard_->Resolve(asked, rows);
    size_t count = 0;
    for (size_t i = 0; i < asked.size(); ++i) {
      if (rows[i] != nullptr) {
        keys[count] = asked[i];
        rows[count++] = rows[i];
      } else if (dense_) {
        return FailedPrecondition("table {}: this shard does not hold row {}",
                                  Quote(name_), asked[i]);
      } else {
        const MutexLock lock(mutex_);
        found_.missing.push_back(first + i);
      }
    }
    return count;
  }

  void Offer(uint32_t vector, Ranked<Key> row)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    std::vector<Ranked<Key>>& heap = best_[vector];  // The worst is in front.
    if (heap.size() == k_ && !(row < heap.front())) return;
    if (barred_.contains({kEveryVector, row.key}) ||
        barred_.contains({vector, row.key})) {
      return;
    }
    // A caller may name an id twice. One that has left cannot come back.
    const bool may_repeat = !among_.keys().empty();
    if (heap.size() == k_) {
      std::pop_heap(heap.begin(), heap.end());
      if (may_repeat) barred_.erase({vector, heap.back().key});
      heap.pop_back();
    }
    if (may_repeat) barred_.emplace(vector, row.key);
    heap.push_back(row);
    std::push_heap(heap.begin(), heap.end());
    if (heap.size() == k_) floors_[vector] = heap.front().score;
  }

  absl::Status Finish() {
    const MutexLock lock(mutex_);
    std::ranges::sort(found_.missing);
    const size_t stride = sizeof(uint64_t) + k_ * sizeof(RankedEntry);
    found_.bytes.resize(vectors_ * stride);
    for (size_t vector = 0; vector < vectors_; ++vector) {
      std::vector<Ranked<Key>>& rows = best_[vector];
      std::sort(rows.begin(), rows.end());
      std::byte* out = &found_.bytes[vector * stride];
      const auto write = [&out](const auto& value) {
        std::memcpy(std::exchange(out, out + sizeof value), &value,
                    sizeof value);
      };
      write(uint64_t{rows.size()});
      for (const auto& [score, key] : rows) {
        if constexpr (std::is_same_v<Key, int64_t>) {
          write(RankedEntry{score, key});
        } else {
          write(RankedEntry{score, std::ssize(key)});
          RETURN_IF_ERROR(InTable(
              CheckKeyText(found_.key_text.size() + key.size(), vectors_ * k_),
              name_));
          found_.key_text += key;
        }
      }
    }
    return absl::OkStatus();
  }

  const std::string name_;
  const bool dense_;
  const RowFormat format_;
  const bool cosine_;
  const size_t k_;
  const std::vector<float> values_;
  const size_t vectors_;
  const KeyCopy<Key> among_;
  const KeyCopy<Key> excluded_;
  const std::vector<uint32_t> excluded_lengths_;
  const uint64_t block_;  // The places of one call of the kernel.
  const uint64_t stretch_;

  const TableShard* shard_ = nullptr;
  uint64_t places_ = 0;
  std::atomic<size_t> left_ = 0;  // Stretches.
  std::optional<kernels::Probes> probes_;

  Mutex mutex_;  // Also guards `found_`, until the last stretch has ended.
  std::vector<std::vector<Ranked<Key>>> best_ ABSL_GUARDED_BY(mutex_);
  std::vector<double> floors_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<std::pair<uint32_t, Key>> barred_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<Scan> Scan::Create(const TableInfo& table,
                                   const ShardQuery& query) {
  ROWCALL_ASSERT(query.ranks());
  if (table.key_type == KeyType::kString) {
    return std::make_unique<KeyedScan<std::string_view>>(table, query);
  }
  return std::make_unique<KeyedScan<int64_t>>(table, query);
}

int64_t Scan::MostBytes(const TableInfo& table, const ShardQuery& query) {
  // A set or a list that doubles may be under half full.
  constexpr size_t kEntry = 3 * sizeof(Ranked<std::string_view>);
  const IdList& excluded = query.ranking->excluded;
  const size_t results = RankedResults(table, query);
  const size_t probes =
      query.factors.size() < kernels::Probes::kMany * FormatOf(table).width
          ? 0
          : kernels::Probes::kGroup * FormatOf(table).width;
  return static_cast<int64_t>(
      1024 + (2 * query.factors.size() + probes) * sizeof(float) +
      query.ids.size() * (sizeof(std::string_view) + 2 * sizeof(uint32_t)) +
      query.ids.text_bytes() + excluded.text_bytes() +
      (excluded.size() + results +
       std::min(results, query.ids.size() * kMostVectors)) *
          kEntry +
      AnswerBytes(table, query) + 2 * KeyTextBytes(table, query));
}

}  // namespace rowcall
