#include "core/lookup/plan.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/base/advice.h"
#include "core/base/assert.h"
#include "core/base/reason.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/execute/cost.h"
#include "core/execute/turn.h"
#include "core/storage/table_info.h"
#include "core/tensor/shape.h"

namespace rowcall {
namespace {

// Positions are 32 bits wide, whatever the limits allow.
constexpr int64_t kMostIds = std::numeric_limits<int32_t>::max();

absl::Status AboutTable(const absl::Status& status,
                        const CheckedQuery& checked) {
  return InTable(status, checked.table->name);
}

absl::Status AboutShard(const absl::Status& status, const ShardCall& call) {
  return Annotate(status, fmt::format("shard {}", call.shard));
}

void RunTurn(Turn& turn, SpareCores* cores, ShardCall& call) {
  if (!call.status.ok()) return;
  turn.Run(cores);
  for (const Turn::Step& step : turn.steps()) {
    call.status.Update(step.status);
    if (step.missing.empty()) continue;
    call.answer.missing.resize(call.queries.size());
    std::vector<uint32_t>& missing = call.answer.missing[step.query];
    missing.insert(missing.end(), step.missing.begin(), step.missing.end());
  }
}

}  // namespace

absl::StatusOr<Plan> Plan::Create(const Request& request,
                                  const ModelInfo& model,
                                  const Options& options) {
  ASSIGN_OR_RETURN(Plan plan, Check(request, model, options.limits));
  RETURN_IF_ERROR(plan.Prepare(options));
  return plan;
}

absl::StatusOr<Plan> Plan::Check(const Request& request, const ModelInfo& model,
                                 const Limits& limits) {
  Plan plan(request, model);
  RETURN_IF_ERROR(plan.CheckQueries(limits));
  return plan;
}

int64_t Plan::MostBytes(const Layout& layout) const {
  int64_t bytes = 0;
  for (const QueryPlan& query : queries_) {
    bytes += rowcall::MostBytes(layout, request_->allow_partial, query);
  }
  return bytes;
}

absl::Status Plan::Prepare(const Options& options) {
  ROWCALL_ASSERT(calls_.empty());
  for (QueryPlan& query : queries_) {
    RETURN_IF_ERROR(
        AboutTable(rowcall::Prepare(options.layout, options.remote, query),
                   query.checked));
    cost_ += MergeCost(query.checked);
  }
  GroupByShard(options);
  return absl::OkStatus();
}

absl::Status Plan::CheckQueries(const Limits& limits) {
  RETURN_IF_ERROR(CheckQueryCount(request_->queries.size()));
  const int64_t max_ids = std::min(limits.max_ids, kMostIds);
  int64_t ids = 0;
  queries_.reserve(request_->queries.size());
  for (const Query& query : request_->queries) {
    CheckedQuery& checked = queries_.emplace_back().checked;
    ASSIGN_OR_RETURN(checked, CheckQuery(query, *model_));
    ids += checked.ids + checked.excluded;
    bags_ = SaturatingAdd(bags_, checked.bags);
    result_bytes_ = SaturatingAdd(result_bytes_, checked.peak_bytes);
    if (result_bytes_ > limits.max_reply_bytes) {
      return AboutTable(
          ResourceExhausted("a result of shape {} takes the reply to {}, above "
                            "the limit of {}; split the request or raise {}",
                            FormatShape(checked.shape),
                            FormatBytes(result_bytes_),
                            FormatBytes(limits.max_reply_bytes),
                            Advise(&Wording::max_reply_bytes)),
          checked);
    }
    if (std::max(ids, bags_) > max_ids) {
      return AboutTable(TooManyIds(std::max(ids, bags_),
                                   ids >= bags_ ? "ids" : "bags", max_ids),
                        checked);
    }
  }
  return absl::OkStatus();
}

void Plan::GroupByShard(const Options& options) {
  int host = Share::kAnyShard;  // Of the mirrored tables.
  for (QueryPlan& query : queries_) {
    for (Split* split :
         {&query.split, &query.default_row.split, &query.empty_bag_row.split}) {
      for (Share& share : split->shares()) {
        origins_.push_back({&query, &share});
        if (share.shard != Share::kAnyShard &&
            host != options.preferred_shard &&
            (host == Share::kAnyShard ||
             share.shard == options.preferred_shard) &&
            std::ranges::find(options.down, share.shard) ==
                options.down.end()) {
          host = share.shard;
        }
      }
    }
  }
  if (host == Share::kAnyShard) host = options.preferred_shard;
  for (const Origin& origin : origins_) {
    if (origin.share->shard == Share::kAnyShard) origin.share->shard = host;
  }
  std::ranges::sort(origins_, {}, [](const Origin& origin) {
    return std::pair(origin.share->shard, origin.plan);
  });

  calls_.reserve(std::min<size_t>(origins_.size(), options.layout.shards));
  for (const auto [query, share] : origins_) {
    if (calls_.empty() || calls_.back().shard != share->shard) {
      calls_.emplace_back().shard = share->shard;
    }
    ShardCall& call = calls_.back();
    call.queries.push_back(share->query);
    call.ids += share->query.ids.size();
    const TableInfo& table = *query->checked.table;
    if (table.key_type != KeyType::kDense) call.keys += share->query.ids.size();
    call.answer_bytes += AnswerBytes(table, share->query);
    call.scans |= share->query.ranks();
    call.key_text_bytes += KeyTextBytes(table, share->query);
    const size_t cost = CostOf(table, share->query);
    call.cost += cost;
    cost_ += cost;
  }
}

std::span<const Plan::Origin> Plan::OriginsOf(const ShardCall& call) const {
  const auto* const first = std::ranges::lower_bound(
      origins_, call.shard, {},
      [](const Origin& origin) { return origin.share->shard; });
  ROWCALL_ASSERT(origins_.end() - first >= std::ssize(call.queries));
  return {first, call.queries.size()};
}

bool Plan::Origin::IsWholeResult() const {
  if (share != plan->split.shares().data() || plan->NeedsConversion() ||
      share->query.ranks())
    return false;
  if (!plan->checked.pools()) return share->positions.empty();
  // The other shards' partial results are then added to this one's.
  return share->bags.size() == plan->bags.size() &&
         std::ranges::adjacent_find(share->bags) == share->bags.end();
}

void Plan::OfferRooms(ShardCall& call) {
  for (const Origin& origin : OriginsOf(call)) {
    if (!origin.IsWholeResult()) return;
    call.rooms.emplace_back(origin.plan->Output(),
                            origin.plan->checked.result_bytes);
  }
}

int64_t Plan::LocalAnswerBytes(const ShardCall& call) const {
  // The lists of missing keys and of a turn's steps double as they grow.
  int64_t bytes = call.keys * 2 * sizeof(uint32_t) +
                  call.queries.size() * 3 * sizeof(Turn::Step) +
                  call.key_text_bytes + Scans::MostBytes(call.queries, *model_);
  for (const Origin& origin : OriginsOf(call)) {
    if (origin.IsWholeResult()) continue;
    bytes += AnswerBytes(*origin.plan->checked.table, origin.share->query);
  }
  return bytes;
}

void Plan::AnswerLocally(ShardCall& call, const Snapshot& snapshot,
                         Clock::time_point deadline, SpareCores* cores) {
  while (!AnswerForATurn(call, snapshot, deadline, cores)) {
    if (blocked()) Await(snapshot, {.deadline = deadline}, nullptr, nullptr);
  }
}

void Plan::Await(const Snapshot& snapshot, Errand::Terms terms,
                 BlockReader* disk, ScanPool* pool) {
  ROWCALL_ASSERT(blocked() && (disk != nullptr || fetch_ == nullptr));
  if (fetch_) return fetch_->ReadMisses(*disk, std::move(terms));
  scans_->Start(snapshot, std::move(terms), pool, request_->stop);
}

bool Plan::scans() const {
  return std::ranges::any_of(calls_, &ShardCall::scans);
}

bool Plan::AnswerForATurn(ShardCall& call, const Snapshot& snapshot,
                          Clock::time_point deadline, SpareCores* cores) {
  if (request_->stop.stop_requested()) {
    call.status = Cancelled("the lookup was cancelled");
  } else if (Clock::now() >= deadline) {
    call.status = DeadlineExceeded("shard {}: the deadline passed", call.shard);
  }
  if (scans_ != nullptr) {
    call.status.Update(AboutShard(scans_->status(), call));
  } else if (call.status.ok() && call.scans) {
    scans_ = Scans::Create(call.queries, *model_);
    return false;
  }
  constexpr Extent kTurn = {.bytes = kTurnCost, .cost = kTurnCost};
  if (fetch_ != nullptr) {
    call.status.Update(AboutShard(fetch_->status(), call));
  } else if (const auto extent = FetchExtent(call.queries, snapshot, kTurn)) {
    Turn turn(*extent);
    FillTurn(call, snapshot, turn);
    fetch_ = std::make_unique<Fetch>(std::move(turn));
    if (fetch_->has_misses()) return false;
  } else {
    Turn turn(kTurn);
    FillTurn(call, snapshot, turn);
    RunTurn(turn, cores, call);
  }
  if (const auto fetch = std::move(fetch_)) RunTurn(fetch->turn(), cores, call);
  if (!call.status.ok()) execution_.reset();
  if (!IsTaken(call)) return false;
  scans_ = nullptr;
  return true;
}

bool Plan::IsTaken(const ShardCall& call) const {
  return !call.status.ok() ||
         (!execution_ && call.answer.pieces.size() == call.queries.size());
}

void Plan::FillTurn(ShardCall& call, const Snapshot& snapshot, Turn& turn) {
  const std::span<const Origin> origins = OriginsOf(call);
  Answer& answer = call.answer;
  while (!IsTaken(call) && !turn.full()) {
    if (!execution_) StartLocally(origins[answer.pieces.size()], call);
    const size_t first = turn.steps().size();
    turn.Add(*execution_, answer.pieces.size() - 1, snapshot);
    for (Turn::Step& step : turn.steps().subspan(first)) {
      step.out = std::exchange(out_, out_ + step.stretch.extent().bytes);
    }
    if (!execution_->done()) continue;
    ROWCALL_ASSERT(out_ == std::to_address(answer.pieces.back().end()));
    execution_.reset();
  }
}

void Plan::StartLocally(const Origin& origin, ShardCall& call) {
  Answer& answer = call.answer;
  const Found* found = scans_ ? scans_->found(answer.pieces.size()) : nullptr;
  if (found != nullptr) {
    answer.key_text.resize(call.queries.size());
    answer.key_text[answer.pieces.size()] = found->key_text;
  }
  const size_t size =
      AnswerBytes(*origin.plan->checked.table, origin.share->query);
  if (origin.IsWholeResult()) {
    out_ = origin.plan->Output();
  } else {
    out_ = new std::byte[size];
    answer.owners.emplace_back(out_, std::default_delete<std::byte[]>());
  }
  answer.Add({out_, size});
  execution_.emplace(origin.share->query, found);
}

// Gives each share its stretch of the answer, which came from another process
// and so is checked first.
absl::Status Plan::HandOut(const ShardCall& call) {
  const Answer& answer = call.answer;
  if (answer.size != call.answer_bytes) {
    return Internal("shard {} answered with {} bytes, not {}", call.shard,
                    answer.size, call.answer_bytes);
  }
  PieceReader reader(answer.pieces);
  size_t index = 0;
  for (const auto [query, share] : OriginsOf(call)) {
    share->answer = reader;
    reader.Skip(AnswerBytes(*query->checked.table, share->query));
    if (index < answer.missing.size()) share->missing = answer.missing[index];
    if (index < answer.key_text.size())
      share->key_text = answer.key_text[index];
    ++index;
    if (!share->missing.empty() &&
        std::ranges::max(share->missing) >= share->query.ids.size()) {
      return Internal("shard {} lacks a key that it was not asked for",
                      call.shard);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Reply> Plan::Merge(Clock::time_point deadline) {
  Reply reply{.version = model_->version};
  for (const ShardCall& call : calls_) {
    if (call.status.ok()) {
      RETURN_IF_ERROR(HandOut(call));
      continue;
    }
    if (!request_->allow_partial || !IsShardFailure(call.status))
      return call.status;
    reply.failed_shards.push_back(call.shard);
    for (const Origin& origin : OriginsOf(call)) origin.share->failed = true;
  }
  Pace pace(request_->stop, deadline);
  reply.results.reserve(queries_.size());
  for (QueryPlan& query : queries_) {
    RETURN_IF_ERROR(pace.Spend(MergeCost(query.checked)));
    absl::StatusOr<Result> result = rowcall::Merge(query, pace);
    if (!result.ok()) return AboutTable(result.status(), query.checked);
    reply.results.push_back(*std::move(result));
  }
  return reply;
}

absl::Status CheckQueryCount(size_t queries) {
  if (queries <= kMaxQueries) return absl::OkStatus();
  return ResourceExhausted("the request has {} queries; the most is {}",
                           queries, kMaxQueries);
}

absl::Status TooManyIds(int64_t count, std::string_view what, int64_t limit) {
  return ResourceExhausted(
      "the request has {} {}, above the limit of {}; split it or raise {}",
      count, what, limit, Advise(&Wording::max_ids));
}

bool IsShardFailure(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status) ||
         IsOverload(status);
}

}  // namespace rowcall
