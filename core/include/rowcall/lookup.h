#ifndef ROWCALL_LOOKUP_H_
#define ROWCALL_LOOKUP_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "rowcall/description.h"
#include "rowcall/dtype.h"
#include "rowcall/tensor.h"

namespace rowcall {

enum class Combiner : uint8_t { kNone, kSum, kMean, kSqrtN, kMax };
enum class OnMissing : uint8_t { kError, kZeros, kDefault, kSkip };
enum class Metric : uint8_t { kDot, kCosine };

// A row number or a key. A decimal string also spells an integer.
using Id = std::variant<int64_t, std::string>;

// The range [begin, end) of a row's last axis.
struct Columns {
  int64_t begin = 0;
  int64_t end = 0;
};

// Bags as a sparse COO tensor whose values are the query's ids. Its last axis
// is pooled.
struct SparseBags {
  std::span<const int64_t> indices;  // [ids, rank], rows in any order.
  Dims dense_shape;
};

// Makes a query find the best rows for each vector in its `score_against`.
struct TopK {
  int64_t k = 0;
  int64_t vectors = 1;  // How many there are.
  bool among = false;   // Ranks only the query's ids, even if it has none.

  // Rows to pass over. At most one of the two.
  std::span<const int64_t> excluded_ids;
  std::span<const std::string_view> excluded_keys;
  // How many of those belong to each vector. By default all do to all.
  std::optional<std::span<const int64_t>> excluded_lengths;
};

// One read of one table; docs/reference/lookups.md defines each field. A query
// borrows what its spans point to until its lookup has finished.
struct Query {
  std::string table;

  // At most one of the two, in row-major order.
  std::span<const int64_t> ids;
  std::span<const std::string_view> keys;
  std::optional<Dims> shape;  // Of the ids. Flat by default.

  // Without `lengths`, `offsets` or `sparse`, pools the last axis of the ids.
  Combiner combiner = Combiner::kNone;
  std::optional<std::span<const int64_t>> lengths;
  std::optional<std::span<const int64_t>> offsets;
  std::optional<SparseBags> sparse;
  std::optional<std::span<const float>> weights;

  std::optional<Columns> columns;
  std::optional<double> max_norm;
  double norm_type = 2;

  OnMissing on_missing = OnMissing::kError;
  std::optional<Id> default_id;
  std::optional<Id> padding_id;
  std::optional<Id> empty_bag_id;

  // Vectors [..., D] for ids [..., K], in row-major order.
  std::optional<std::span<const float>> score_against;
  Metric metric = Metric::kDot;

  std::optional<DType> dtype;  // Of the result.

  // Where to write the result: large enough, and aligned for its type. Its
  // content is unspecified after an error. By default memory is allocated.
  std::optional<std::span<std::byte>> out;

  std::optional<TopK> top_k;
};

// Queries that all read one version of one model.
struct Request {
  std::string model;         // Needless where there is only one.
  uint64_t version = 0;      // Exactly this one; 0 for the one being served.
  uint64_t min_version = 0;  // Fail with UNAVAILABLE below this.
  std::vector<Query> queries;

  // Answer even if shards fail, and mark what they held as unavailable.
  bool allow_partial = false;

  absl::Duration timeout = absl::Seconds(10);
  std::stop_token stop;  // Cancels the lookup.
};

struct Result {
  Tensor values;  // Contiguous; a view of the query's `out`, if it had one.

  // Ascending flat positions of the ids that the table does not have, and of
  // those whose shard failed.
  std::vector<int64_t> missing;
  std::vector<int64_t> unavailable;

  // Only for top-k, whose `values` are a flat list of scores: each vector's
  // best first. `lengths` says how many each vector has. Each score has an id
  // or, if the table's keys are strings, a key.
  std::vector<int64_t> lengths;
  std::vector<int64_t> ids;
  std::vector<std::string> keys;
};

struct Reply {
  uint64_t version = 0;
  std::vector<Result> results;     // One for each query, in order.
  std::vector<int> failed_shards;  // Only with `allow_partial`.
};

// What the Router and the embedded Engine have in common. Thread-safe.
class Client {
 public:
  using Callback = std::function<void(absl::StatusOr<Reply>)>;

  virtual ~Client() = default;

  virtual absl::StatusOr<Reply> Lookup(const Request& request) = 0;

  // Calls `done` exactly once, on any thread and perhaps before returning.
  // `done` may start further asynchronous lookups but must not block.
  virtual void LookupAsync(Request request, Callback done) = 0;

  virtual absl::StatusOr<Description> Describe() = 0;
};

}  // namespace rowcall

#endif  // ROWCALL_LOOKUP_H_
