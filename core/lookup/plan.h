#ifndef ROWCALL_CORE_LOOKUP_PLAN_H_
#define ROWCALL_CORE_LOOKUP_PLAN_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/clock.h"
#include "core/base/piece_reader.h"
#include "core/base/spare_cores.h"
#include "core/execute/execution.h"
#include "core/execute/fetch.h"
#include "core/execute/scan_pool.h"
#include "core/execute/shard_query.h"
#include "core/lookup/query_plan.h"
#include "core/partition/partition.h"
#include "core/table/snapshot.h"
#include "rowcall/description.h"
#include "rowcall/lookup.h"

namespace rowcall {

inline constexpr size_t kMaxQueries = 4096;

// What a shard sent back for its queries.
struct Answer {
  void Add(Piece piece) {
    pieces.push_back(piece);
    size += piece.size();
  }

  absl::InlinedVector<Piece, 2> pieces;  // Their results, end to end.
  size_t size = 0;                       // Of the pieces together.
  absl::InlinedVector<std::shared_ptr<const void>, 1> owners;  // Of the pieces.
  // By query, the positions of the keys that its table lacks. Empty if none is.
  std::vector<std::vector<uint32_t>> missing;
  std::vector<std::string> key_text;  // Likewise, of the rows that top-k found.
};

// All that a lookup asks of one shard. It travels as one v1::Call.
struct ShardCall {
  int shard = 0;
  absl::InlinedVector<ShardQuery, 1> queries;
  size_t ids = 0;
  size_t keys = 0;  // Those of `ids` that the shard may report as missing.
  size_t answer_bytes = 0;
  size_t key_text_bytes = 0;  // As KeyTextBytes().
  size_t cost = 0;            // As CostOf().
  bool scans = false;         // Whether any query is for top-k.

  // After Plan::OfferRooms(), where the start of the answer is best put: the
  // bytes of those pieces need not be copied again.
  absl::InlinedVector<Room, 1> rooms;

  // Whoever sends the call sets these: the answer, or why there is none.
  Answer answer;
  absl::Status status;
};

// Splits a lookup into one call for each shard that it needs, and merges the
// answers into a reply. It does no I/O, so the Router and the in-process Engine
// both use it. The steps are Create(), then an answer or an error for each of
// calls(), then Merge(). The calls may be answered in any order and on any
// threads. To reserve memory first, replace Create() with Check(), MostBytes()
// and Prepare().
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

  // Check(), then Prepare().
  static absl::StatusOr<Plan> Create(const Request& request,
                                     const ModelInfo& model,
                                     const Options& options);

  // Checks the request, and allocates nothing that grows with its ids or bags.
  // Borrows `request` and `model`.
  static absl::StatusOr<Plan> Check(const Request& request,
                                    const ModelInfo& model,
                                    const Limits& limits);

  // The most memory that Prepare() and Merge() take, with the results. The
  // calls' answers come on top.
  int64_t MostBytes(const Layout& layout) const;
  int64_t result_bytes() const { return result_bytes_; }
  int64_t bags() const { return bags_; }

  // Makes the calls. Memory for results is not allocated yet.
  absl::Status Prepare(const Options& options);

  const ModelInfo& model() const { return *model_; }
  std::span<const QueryPlan> queries() const { return queries_; }
  std::span<ShardCall> calls() { return calls_; }  // In shard order.

  // The cost of answering all the calls and merging them, as CostOf() counts.
  size_t cost() const { return cost_; }

  // Sets the rooms of one of calls(), and allocates the results that they are
  // in.
  void OfferRooms(ShardCall& call);

  // Answers one of calls() from this process's memory, writing rows straight
  // into the result where nothing remains to be done to them. Gives up
  // soon after `deadline`, or once the request is cancelled.
  void AnswerLocally(ShardCall& call, const Snapshot& snapshot,
                     Clock::time_point deadline = Clock::time_point::max(),
                     SpareCores* cores = nullptr);
  // The same, a turn at a time and for one call at a time. Returns whether the
  // call is answered or has failed.
  bool AnswerForATurn(ShardCall& call, const Snapshot& snapshot,
                      Clock::time_point deadline, SpareCores* cores = nullptr);
  // Whether the next turn needs rows from the disk, or scans. If so, call
  // Await() at once, and come back when it is no longer waiting(). Either
  // helper may be null: there is then no table on disk, and scans run on this
  // thread.
  bool blocked() const { return fetch_ || (scans_ && !scans_->started()); }
  void Await(const Snapshot& snapshot, Errand::Terms terms, BlockReader* disk,
             ScanPool* pool);
  bool waiting() const {
    return fetch_ ? fetch_->waiting() : scans_ && !scans_->done();
  }
  bool scans() const;  // Whether any query is for top-k.
  // The memory that such an answer takes.
  int64_t LocalAnswerBytes(const ShardCall& call) const;

  // A call's error fails the request, unless it allows partial results and the
  // error says that the shard could not answer. A long merge gives up as
  // AnswerLocally() does. Call once.
  absl::StatusOr<Reply> Merge(
      Clock::time_point deadline = Clock::time_point::max());

 private:
  // Where one of a call's queries came from.
  struct Origin {
    QueryPlan* plan;
    Share* share;

    // Whether the share's answer has the form of the query's whole result, and
    // may be written there before merging.
    bool IsWholeResult() const;
  };

  Plan(const Request& request, const ModelInfo& model)
      : request_(&request), model_(&model) {}

  absl::Status CheckQueries(const Limits& limits);
  void GroupByShard(const Options& options);
  std::span<const Origin> OriginsOf(const ShardCall& call) const;
  // Whether a local call has failed, or has no ids left for another turn.
  bool IsTaken(const ShardCall& call) const;
  void FillTurn(ShardCall& call, const Snapshot& snapshot, Turn& turn);
  void StartLocally(const Origin& origin, ShardCall& call);
  absl::Status HandOut(const ShardCall& call);

  const Request* request_;
  const ModelInfo* model_;
  std::vector<QueryPlan> queries_;
  // Of the calls' queries, end to end.
  absl::InlinedVector<Origin, 4> origins_;
  std::vector<ShardCall> calls_;
  int64_t result_bytes_ = 0;
  int64_t bags_ = 0;
  size_t cost_ = 0;

  // The query that is being answered locally, and where its answer goes on.
  std::optional<Execution> execution_;
  std::byte* out_ = nullptr;
  std::shared_ptr<Scans> scans_;
  std::unique_ptr<Fetch> fetch_;
};

// Two of Check()'s errors, for servers to return while they parse a request.
absl::Status CheckQueryCount(size_t queries);
absl::Status TooManyIds(int64_t count, std::string_view what, int64_t limit);

// Whether an error means that a shard could not answer, rather than that the
// request is at fault.
bool IsShardFailure(const absl::Status& status);

}  // namespace rowcall

#endif  // ROWCALL_CORE_LOOKUP_PLAN_H_
