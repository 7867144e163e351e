#include "core/lookup/plan.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/lookup/execution.h"
#include "core/lookup/merge.h"
#include "core/lookup/sizes.h"

namespace rowcall {
namespace {

// Positions are 32 bits wide, whatever the limits allow.
constexpr int64_t kMostIds = std::numeric_limits<int32_t>::max();

absl::Status AboutTable(const absl::Status& status,
                        const CheckedQuery& checked) {
  return status.ok() ? status
                     : Annotate(status, "table " + Quote(checked.table->name));
}

}  // namespace

absl::StatusOr<Plan> Plan::Create(const Request& request,
                                  const ModelInfo& model,
                                  const Options& options) {
  Plan plan(request, model);
  RETURN_IF_ERROR(plan.CheckQueries(options.limits));
  for (QueryPlan& query : plan.queries_) {
    RETURN_IF_ERROR(AboutTable(Prepare(options.layout, options.remote, query),
                               query.checked));
  }
  plan.GroupByShard(options);
  return plan;
}

absl::Status Plan::CheckQueries(const Limits& limits) {
  RETURN_IF_ERROR(CheckQueryCount(request_->queries.size()));
  const int64_t max_ids = std::min(limits.max_ids, kMostIds);
  int64_t ids = 0;
  int64_t bags = 0;
  queries_.reserve(request_->queries.size());
  for (const Query& query : request_->queries) {
    CheckedQuery& checked = queries_.emplace_back().checked;
    ASSIGN_OR_RETURN(checked, CheckQuery(query, *model_));
    ids += checked.ids;
    bags = SaturatingAdd(bags, checked.bags);
    bytes_ = SaturatingAdd(bytes_, checked.peak_bytes);
    if (bytes_ > limits.max_reply_bytes) {
      return AboutTable(
          ResourceExhausted("a result of shape {} takes the reply to {}, above "
                            "the limit of {}; "
                            "split the request or raise --max-reply-bytes",
                            FormatShape(checked.shape), FormatBytes(bytes_),
                            FormatBytes(limits.max_reply_bytes)),
          checked);
    }
    if (std::max(ids, bags) > max_ids) {
      return AboutTable(TooManyIds(std::max(ids, bags),
                                   ids >= bags ? "ids" : "bags", max_ids),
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

  parts_.reserve(std::min<size_t>(origins_.size(), options.layout.shards));
  for (const auto [query, share] : origins_) {
    if (parts_.empty() || parts_.back().shard != share->shard) {
      parts_.emplace_back().shard = share->shard;
    }
    Part& part = parts_.back();
    part.queries.push_back(share->query);
    part.ids += share->query.ids.size();
    part.answer_bytes += AnswerBytes(*query->checked.table, share->query);
  }
}

std::span<const Plan::Origin> Plan::OriginsOf(const Part& part) const {
  const auto first = std::ranges::lower_bound(
      origins_, part.shard, {},
      [](const Origin& origin) { return origin.share->shard; });
  return {first, part.queries.size()};
}

void Plan::AnswerLocally(Part& part, const Snapshot& snapshot,
                         Clock::time_point deadline) {
  constexpr size_t kWorkBetweenChecks = size_t{1} << 20;
  Answer& answer = part.answer;
  answer.missing.reserve(part.queries.size());
  for (const auto [query, share] : OriginsOf(part)) {
    const size_t size = AnswerBytes(*query->checked.table, share->query);
    std::byte* out = nullptr;
    if (query->IsVerbatim() && share == query->split.shares().data() &&
        share->positions.empty()) {
      out = query->Output();
    } else {
      out = new std::byte[size];
      answer.owners.emplace_back(out, std::default_delete<std::byte[]>());
    }
    answer.pieces.emplace_back(out, size);
    std::vector<uint32_t>& missing = answer.missing.emplace_back();
    for (Execution execution(share->query); !execution.done();) {
      const size_t bytes =
          execution.Next(*query->checked.table, kWorkBetweenChecks).bytes;
      if (request_->stop.stop_requested()) {
        part.status = Cancelled("the lookup was cancelled");
      } else if (Clock::now() >= deadline) {
        part.status =
            DeadlineExceeded("shard {}: the deadline passed", part.shard);
      } else {
        part.status = execution.Run(snapshot, out, missing);
      }
      if (!part.status.ok()) return;
      out += bytes;
    }
  }
}

// Gives each share its stretch of the answer, which came from another process
// and so is checked first.
absl::Status Plan::HandOut(const Part& part) {
  const Answer& answer = part.answer;
  size_t size = 0;
  for (const Piece piece : answer.pieces) size += piece.size();
  if (size != part.answer_bytes) {
    return Internal("shard {} answered with {} bytes, not {}", part.shard, size,
                    part.answer_bytes);
  }
  PieceReader reader(answer.pieces);
  size_t index = 0;
  for (const auto [query, share] : OriginsOf(part)) {
    share->answer = reader;
    reader.Skip(AnswerBytes(*query->checked.table, share->query));
    if (index < answer.missing.size()) share->missing = answer.missing[index++];
    if (!share->missing.empty() &&
        std::ranges::max(share->missing) >= share->query.ids.size()) {
      return Internal("shard {} lacks a key that it was not asked for",
                      part.shard);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Reply> Plan::Merge() {
  Reply reply{.version = model_->version};
  for (const Part& part : parts_) {
    if (part.status.ok()) {
      RETURN_IF_ERROR(HandOut(part));
      continue;
    }
    if (!request_->allow_partial || !IsShardFailure(part.status))
      return part.status;
    reply.failed_shards.push_back(part.shard);
    for (const Origin& origin : OriginsOf(part)) origin.share->failed = true;
  }
  reply.results.reserve(queries_.size());
  for (QueryPlan& query : queries_) {
    absl::StatusOr<Result> result = rowcall::Merge(query);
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
      "the request has {} {}, above the limit of {}; split it or raise "
      "--max-ids",
      count, what, limit);
}

bool IsShardFailure(const absl::Status& status) {
  // The other RESOURCE_EXHAUSTED is a limit, which no retry would get past.
  const bool overloaded =
      absl::IsResourceExhausted(status) &&
      Message(status).find("overloaded: ") != std::string_view::npos;
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status) ||
         overloaded;
}

}  // namespace rowcall
