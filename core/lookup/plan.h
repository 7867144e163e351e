#ifndef ROWCALL_CORE_LOOKUP_PLAN_H_
#define ROWCALL_CORE_LOOKUP_PLAN_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/clock.h"
#include "core/lookup/piece_reader.h"
#include "core/lookup/query_plan.h"
#include "core/lookup/shard_query.h"
#include "core/partition/partition.h"
#include "core/table/snapshot.h"
#include "rowcall/description.h"
#include "rowcall/lookup.h"

namespace rowcall {

inline constexpr size_t kMaxQueries = 4096;

// What a shard sent back for its queries.
struct Answer {
  std::vector<Piece> pieces;  // Their results, end to end.
  absl::InlinedVector<std::shared_ptr<const void>, 1> owners;  // Of the pieces.
  // By query, the positions of the keys that its table lacks. Empty if none is.
  std::vector<std::vector<uint32_t>> missing;
};

// A request against one version, as one message for each shard that it needs.
// It does no I/O: its user answers the parts, in any order and on any threads,
// and then merges.
class Plan {
 public:
  struct Options {
    Layout layout;
    Limits limits;
    // Mirrored tables go to a shard that the request needs anyway, unless that
    // is one of `down`, and otherwise to this one.
    int preferred_shard = 0;
    std::span<const int> down;
    // Whether rows cross a network, so that repeated ids are worth finding.
    bool remote = false;
  };

  struct Part {
    int shard = 0;
    absl::InlinedVector<ShardQuery, 1> queries;
    size_t ids = 0;
    size_t answer_bytes = 0;

    // For the user to set: the answer, or why there is none.
    Answer answer;
    absl::Status status;
  };

  // Borrows `request` and `model`. Memory for results is not allocated yet.
  static absl::StatusOr<Plan> Create(const Request& request,
                                     const ModelInfo& model,
                                     const Options& options);

  std::span<Part> parts() { return parts_; }  // In shard order.

  // The memory that the results will take.
  int64_t bytes() const { return bytes_; }

  // Answers one of parts() from this process's memory, writing rows straight
  // into the result where nothing remains to be done to them. Gives up
  // soon after `deadline`, or once the request is cancelled.
  void AnswerLocally(Part& part, const Snapshot& snapshot,
                     Clock::time_point deadline = Clock::time_point::max());

  // A part's error fails the request, unless it allows partial results and the
  // error says that the shard could not answer. Call once.
  absl::StatusOr<Reply> Merge();

 private:
  // Where one of a part's queries came from.
  struct Origin {
    QueryPlan* plan;
    Share* share;
  };

  Plan(const Request& request, const ModelInfo& model)
      : request_(&request), model_(&model) {}

  absl::Status CheckQueries(const Limits& limits);
  void GroupByShard(const Options& options);
  std::span<const Origin> OriginsOf(const Part& part) const;
  absl::Status HandOut(const Part& part);

  const Request* request_;
  const ModelInfo* model_;
  std::vector<QueryPlan> queries_;
  std::vector<Origin> origins_;  // Of the parts' queries, end to end.
  std::vector<Part> parts_;
  int64_t bytes_ = 0;
};

// Two of Create()'s limits, for decoders that must allocate before it runs.
absl::Status CheckQueryCount(size_t queries);
absl::Status TooManyIds(int64_t count, std::string_view what, int64_t limit);

// Whether an error means that a shard could not answer, rather than that the
// request is at fault.
bool IsShardFailure(const absl::Status& status);

}  // namespace rowcall

#endif  // ROWCALL_CORE_LOOKUP_PLAN_H_
