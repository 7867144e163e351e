#include "server/services/call_queue.h"

#include <algorithm>
#include <utility>

#include "client/wire/spans.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/lookup/shard_query.h"

namespace rowcall {
namespace {

// What one response may take: an answer that is still in the cache when it is
// written to the socket, or a fraction of a millisecond of pooling.
constexpr size_t kResponseBytes = size_t{256} << 10;

void SetError(const absl::Status& status, v1::Chunk& chunk) {
  chunk.set_code(static_cast<int>(status.code()));
  chunk.set_message(std::string(status.message()));
}

}  // namespace

struct CallQueue::Response {
  struct Rows {
    std::shared_ptr<std::byte[]> bytes;
    size_t size;
  };

  v1::ResponseHeader& header;
  absl::InlinedVector<Rows, 4> payload;
  size_t work = 0;
};

CallQueue::CallQueue(const Catalog& catalog, const Limits& limits,
                     Admission& admission, FrontendObserver& observer)
    : catalog_(catalog),
      limits_(limits),
      admission_(admission),
      observer_(observer) {}

void CallQueue::Add(v1::ExchangeRequest& request) {
  for (v1::Call& message : *request.mutable_calls()) {
    std::list<Call> added(1);
    Call& call = added.front();
    call.message.Swap(&message);
    const absl::StatusOr<bool> small = Accept(call);
    if (small.ok()) {
      std::list<Call>& queue = *small ? small_ : large_;
      queue.splice(queue.end(), added);
      continue;
    }
    failures_.emplace_back().set_id(call.message.id());
    SetError(small.status(), failures_.back());
    Report(call, small.status());
  }
  if (request.cancelled().empty()) return;
  auto& cancelled = *request.mutable_cancelled();
  std::sort(cancelled.begin(), cancelled.end());
  for (std::list<Call>* calls : {&small_, &large_}) {
    calls->remove_if([&](const Call& call) {
      if (!std::binary_search(cancelled.begin(), cancelled.end(),
                              call.message.id()))
        return false;
      Report(call, absl::CancelledError());
      return true;
    });
  }
}

absl::StatusOr<std::shared_ptr<const Snapshot>> CallQueue::Find(
    const v1::Call& call) const {
  std::shared_ptr<const Snapshot> snapshot =
      catalog_.Find(call.model(), call.version());
  if (snapshot && snapshot->model->content_id == call.content_id())
    return snapshot;
  return Aborted("it {} version {} of model {}",
                 snapshot ? "has other content for" : "does not hold",
                 call.version(), Quote(call.model()));
}

absl::StatusOr<bool> CallQueue::Accept(Call& call) {
  call.arrived = Clock::now();
  call.deadline = After(
      absl::Microseconds(static_cast<double>(call.message.timeout_micros())));
  const auto take = [&](absl::StatusOr<Admission::Ticket> ticket) {
    if (!ticket.ok()) observer_.OnShed();
    return ticket;
  };
  ASSIGN_OR_RETURN(call.slot, take(admission_.TakeCall()));
  ASSIGN_OR_RETURN(call.memory,
                   take(admission_.TakeBytes(call.message.ByteSizeLong())));
  ASSIGN_OR_RETURN(const auto snapshot, Find(call.message));
  ASSIGN_OR_RETURN(call.decoded, wire::Decode(call.message));
  RETURN_IF_ERROR(
      CheckShardQueries(call.decoded.queries, *snapshot->model, limits_));
  size_t work = 0;
  for (const ShardQuery& query : call.decoded.queries) {
    work += WorkOf(snapshot->model->tables[query.table], query);
  }
  return work <= kResponseBytes;
}

wire::Message CallQueue::Respond(v1::ResponseHeader& header) {
  for (v1::Chunk& failure : failures_)
    *header.add_chunks() = std::move(failure);
  failures_.clear();

  // Small and large calls take turns, so that neither kind starves.
  Response response{header};
  large_first_ = !large_first_;
  Drain(large_first_ ? large_ : small_, response);
  if (response.work == 0) Drain(large_first_ ? small_ : large_, response);

  wire::Message message;
  message.AppendPrefix(v1::ExchangeResponse::kHeaderFieldNumber,
                       header.ByteSizeLong());
  message.Append(header);
  size_t size = 0;
  for (const Response::Rows& rows : response.payload) size += rows.size;
  message.AppendPrefix(v1::ExchangeResponse::kPayloadFieldNumber, size);
  for (Response::Rows& rows : response.payload) {
    const Piece piece(rows.bytes.get(), rows.size);
    message.Append(piece, std::move(rows.bytes));
  }
  return message;
}

void CallQueue::Drain(std::list<Call>& calls, Response& response) {
  while (!calls.empty() && response.work < kResponseBytes) {
    Call& call = calls.front();
    v1::Chunk& chunk = *response.header.add_chunks();
    chunk.set_id(call.message.id());
    const absl::Status status = Advance(call, response, chunk);
    if (!status.ok()) {
      SetError(status, chunk);
    } else if (call.query < call.decoded.queries.size()) {
      chunk.set_more(true);
      return;
    } else {
      for (v1::MissingKeys& keys : call.missing)
        *chunk.add_missing() = std::move(keys);
    }
    Report(call, status);
    calls.pop_front();
  }
}

absl::Status CallQueue::Advance(Call& call, Response& response,
                                v1::Chunk& chunk) {
  if (Clock::now() >= call.deadline) {
    observer_.OnShed();
    return DeadlineExceeded("the deadline passed before its turn came");
  }
  ASSIGN_OR_RETURN(const auto snapshot, Find(call.message));
  while (call.query < call.decoded.queries.size() &&
         response.work < kResponseBytes) {
    const ShardQuery& query = call.decoded.queries[call.query];
    const TableInfo& table = snapshot->model->tables[query.table];
    if (!call.execution) call.execution.emplace(query);
    const Execution::Stretch stretch =
        call.execution->Next(table, kResponseBytes);
    auto bytes = std::make_shared_for_overwrite<std::byte[]>(stretch.bytes);
    RETURN_IF_ERROR(
        call.execution->Run(*snapshot, bytes.get(), call.query_missing));
    response.payload.push_back({std::move(bytes), stretch.bytes});
    response.work += stretch.work;
    chunk.set_size(chunk.size() + stretch.bytes);
    if (!call.execution->done()) continue;

    observer_.OnShardQuery(*snapshot->model, table, query.ids.size(),
                           call.query_missing.size());
    if (!call.query_missing.empty()) {
      call.missing.emplace_back().set_query(call.query);
      wire::Append<uint32_t>(call.query_missing,
                             *call.missing.back().mutable_positions());
    }
    call.query_missing.clear();
    call.execution.reset();
    ++call.query;
  }
  return absl::OkStatus();
}

void CallQueue::Report(const Call& call, const absl::Status& status) {
  observer_.OnShardCall(status.code(), Clock::now() - call.arrived);
}

}  // namespace rowcall
