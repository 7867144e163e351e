#include "server/shard/call_queue.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <utility>

#include "core/base/assert.h"
#include "core/base/reason.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/execute/cost.h"
#include "core/execute/shard_query.h"
#include "net/codec/spans.h"

namespace rowcall {
namespace {

// What one response may take: an answer that is still in the cache when it is
// written to the socket, and a fraction of a millisecond of pooling.
constexpr Execution::Stretch kResponse = {.bytes = size_t{256} << 10,
                                          .cost = kTurnCost / 4};

// Calls and queries in one message: several times what a router sends.
constexpr int64_t kMostMessages = int64_t{1} << 16;

// A call's place in the queue, or its refusal, and its chunk of a response.
constexpr int64_t kCallBytes = 2048;

absl::Status NotARequest() {
  return InvalidArgument("the message is not a valid ExchangeRequest");
}

absl::Status CheckCounts(Piece request) {
  // Each takes at least a tag and a length.
  if (request.size() <= 2 * kMostMessages) return absl::OkStatus();
  const auto footprint =
      codec::Measure(request, *v1::ExchangeRequest::descriptor());
  if (!footprint) return NotARequest();
  if (footprint->messages > kMostMessages) {
    return ResourceExhausted(
        "the message has {} calls and queries; the most is {}",
        footprint->messages, kMostMessages);
  }
  return codec::CheckSwelling(*footprint, request.size());
}

uint64_t IdOf(Piece call) {
  uint64_t id = 0;
  int open_groups = 0;
  while (const std::optional<codec::Field> field = codec::TakeField(call)) {
    open_groups += field->nesting();
    if (open_groups == 0 && field->number == v1::Call::kIdFieldNumber &&
        field->type == codec::Field::kVarint) {
      id = field->varint;
    }
  }
  return id;
}

}  // namespace

struct CallQueue::Response {
  struct Rows {
    std::shared_ptr<std::byte[]> bytes;
    size_t size;
  };

  v1::ResponseHeader& header;
  absl::InlinedVector<Rows, 4> payload;
  Execution::Stretch taken{};

  bool full() const {
    return taken.bytes >= kResponse.bytes || taken.cost >= kResponse.cost;
  }
};

absl::StatusOr<CallQueue::Batch> CallQueue::Read(Piece request) const {
  RETURN_IF_ERROR(CheckCounts(request));
  Batch batch{.memory = Reservation(context_.messages)};
  std::string others;
  int open_groups = 0;  // What is in a group is not the request's own.
  while (const std::optional<codec::Field> field = codec::TakeField(request)) {
    open_groups += field->nesting();
    if (open_groups == 0 &&
        field->number == v1::ExchangeRequest::kCallsFieldNumber &&
        field->type == codec::Field::kSized) {
      RETURN_IF_ERROR(ReadCall(field->content, batch));
    } else {
      RETURN_IF_ERROR(batch.memory.Add(3 * field->encoding.size()));
      others.append(reinterpret_cast<const char*>(field->encoding.data()),
                    field->encoding.size());
    }
  }
  if (!request.empty()) return NotARequest();
  if (others.empty()) return batch;
  const auto footprint = codec::Measure(std::as_bytes(std::span(others)),
                                        *v1::ExchangeRequest::descriptor());
  if (!footprint) return NotARequest();
  RETURN_IF_ERROR(batch.memory.Add(footprint->bytes));
  if (!batch.fields.ParseFromString(others)) return NotARequest();
  return batch;
}

absl::Status CallQueue::ReadCall(Piece bytes, Batch& batch) const {
  const auto footprint = codec::Measure(bytes, *v1::Call::descriptor());
  if (!footprint) return NotARequest();
  std::list<Call> added;
  Call& call = added.emplace_back(context_.admission.memory());
  call.arrived = Clock::now();
  const absl::StatusOr<bool> small = Admit(bytes, *footprint, call);
  if (small.ok()) {
    std::list<Call>& queue = *small ? batch.small : batch.large;
    queue.splice(queue.end(), added);
    return absl::OkStatus();
  }
  if (IsOverload(small.status())) context_.observer.OnShed();
  Observe(call, small.status());
  RETURN_IF_ERROR(batch.memory.Add(kCallBytes));
  batch.refusals.emplace_back().set_id(IdOf(bytes));
  codec::EncodeError(small.status(), batch.refusals.back());
  return absl::OkStatus();
}

void CallQueue::Add(Batch batch) {
  small_.splice(small_.end(), batch.small);
  large_.splice(large_.end(), batch.large);
  std::ranges::move(batch.refusals, std::back_inserter(refusals_));
  refusals_memory_.Force(refusals_.size() * kCallBytes);

  auto& cancelled = *batch.fields.mutable_cancelled();
  if (cancelled.empty()) return;
  std::sort(cancelled.begin(), cancelled.end());
  for (std::list<Call>* calls : {&small_, &large_}) {
    calls->remove_if([&](const Call& call) {
      if (!std::binary_search(cancelled.begin(), cancelled.end(),
                              call.message.id()))
        return false;
      Observe(call, absl::CancelledError());
      return true;
    });
  }
}

absl::StatusOr<std::shared_ptr<const Snapshot>> CallQueue::Find(
    const v1::Call& call) const {
  std::shared_ptr<const Snapshot> snapshot =
      context_.catalog.Find(call.model(), call.version());
  if (snapshot && snapshot->model->content_id == call.content_id())
    return snapshot;
  return Aborted("it {} version {} of model {}",
                 snapshot ? "has other content for" : "does not hold",
                 call.version(), Quote(call.model()));
}

absl::StatusOr<bool> CallQueue::Admit(Piece bytes,
                                      const codec::Footprint& footprint,
                                      Call& call) const {
  ASSIGN_OR_RETURN(call.slot, context_.admission.TakeSlot());
  RETURN_IF_ERROR(call.memory.Add(kCallBytes + footprint.bytes));
  if (!call.message.ParseFromArray(bytes.data(), bytes.size())) {
    return InvalidArgument("the call is not a valid Call");
  }
  call.deadline = After(
      absl::Microseconds(static_cast<double>(call.message.timeout_micros())));
  ASSIGN_OR_RETURN(const auto snapshot, Find(call.message));
  RETURN_IF_ERROR(call.memory.Add(codec::DecodedBytes(call.message)));
  ASSIGN_OR_RETURN(call.decoded, codec::Decode(call.message));
  RETURN_IF_ERROR(CheckShardQueries(call.decoded.queries, *snapshot->model,
                                    context_.limits));

  Execution::Stretch whole{};
  size_t keys = 0;
  size_t widest = 0;
  for (const ShardQuery& query : call.decoded.queries) {
    const TableInfo& table = snapshot->model->tables[query.table];
    whole.bytes += AnswerBytes(table, query);
    whole.cost += CostOf(table, query);
    if (table.key_type != KeyType::kDense) keys += query.ids.size();
    widest = std::max(widest, SliceOf(table, query).width());
  }
  // A response, which may end in a whole stretch or row past its size, and the
  // missing keys: as they are found, and in the response's header and encoding.
  RETURN_IF_ERROR(call.memory.Add(
      std::min(whole.bytes, 2 * kResponse.bytes + widest * sizeof(double)) +
      3 * sizeof(uint32_t) * keys));
  return whole.bytes <= kResponse.bytes && whole.cost <= kResponse.cost;
}

codec::Message CallQueue::Respond(v1::ResponseHeader& header) {
  ROWCALL_ASSERT(sending_.empty());
  if (!refusals_.empty()) {
    for (v1::Chunk& refusal : std::exchange(refusals_, {})) {
      *header.add_chunks() = std::move(refusal);
    }
    sending_.push_back(std::move(refusals_memory_));
  }

  // Small and large calls take turns, so that neither kind starves.
  Response response{header};
  large_first_ = !large_first_;
  Drain(large_first_ ? large_ : small_, response);
  if (response.taken.cost == 0) Drain(large_first_ ? small_ : large_, response);

  codec::Message message;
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
  while (!calls.empty() && !response.full()) {
    Call& call = calls.front();
    v1::Chunk& chunk = *response.header.add_chunks();
    chunk.set_id(call.message.id());
    const absl::Status status = Advance(call, response, chunk);
    if (!status.ok()) {
      codec::EncodeError(status, chunk);
    } else if (call.query < call.decoded.queries.size()) {
      chunk.set_more(true);
      // Calls are answered in order, but none waits for all of a long one.
      if (call.cost_so_far > kTurnCost) {
        calls.splice(calls.end(), calls, calls.begin());
      }
      return;
    } else {
      for (v1::MissingKeys& keys : call.missing)
        *chunk.add_missing() = std::move(keys);
    }
    Observe(call, status);
    sending_.push_back(std::move(call.memory));
    calls.pop_front();
  }
}

absl::Status CallQueue::Advance(Call& call, Response& response,
                                v1::Chunk& chunk) {
  if (Clock::now() >= call.deadline) {
    context_.observer.OnShed();
    return DeadlineExceeded("the deadline passed before its turn came");
  }
  ASSIGN_OR_RETURN(const auto snapshot, Find(call.message));
  while (call.query < call.decoded.queries.size() && !response.full()) {
    const ShardQuery& query = call.decoded.queries[call.query];
    const TableInfo& table = snapshot->model->tables[query.table];
    if (query.ids.size() == 0) {
      ++call.query;
      continue;
    }
    if (!call.execution) call.execution.emplace(query);
    const Execution::Stretch stretch = call.execution->Next(table, kResponse);
    auto bytes = std::make_shared_for_overwrite<std::byte[]>(stretch.bytes);
    RETURN_IF_ERROR(
        call.execution->Run(*snapshot, bytes.get(), call.query_missing));
    response.payload.push_back({std::move(bytes), stretch.bytes});
    response.taken.bytes += stretch.bytes;
    response.taken.cost += stretch.cost;
    call.cost_so_far += stretch.cost;
    chunk.set_size(chunk.size() + stretch.bytes);
    if (!call.execution->done()) continue;

    context_.observer.OnShardQuery(*snapshot->model, table, query.ids.size(),
                                   call.query_missing.size());
    if (!call.query_missing.empty()) {
      call.missing.emplace_back().set_query(call.query);
      codec::Append<uint32_t>(call.query_missing,
                              *call.missing.back().mutable_positions());
    }
    call.query_missing = std::vector<uint32_t>();
    call.execution.reset();
    ++call.query;
  }
  return absl::OkStatus();
}

void CallQueue::Observe(const Call& call, const absl::Status& status) const {
  context_.observer.OnShardCall(status.code(), Clock::now() - call.arrived);
}

}  // namespace rowcall
