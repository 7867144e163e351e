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
#include "net/codec/fields.h"
#include "net/codec/spans.h"
#include "net/codec/usage_codec.h"

namespace rowcall {
namespace {

// What one response may take: an answer that is still in the cache when it is
// written to the socket, and a fraction of a millisecond of pooling.
constexpr Extent kResponse = {.bytes = size_t{256} << 10,
                              .cost = kTurnCost / 4};

// Calls and queries in one message: several times what a router sends.
constexpr int64_t kMostMessages = int64_t{1} << 16;

// A call's place in the queue, or its refusal, and its part of a response.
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

// Parses a request's fields other than its calls.
absl::Status ReadControls(const std::string& bytes, CallQueue::Batch& batch) {
  const auto footprint = codec::Measure(std::as_bytes(std::span(bytes)),
                                        *v1::ExchangeRequest::descriptor());
  if (!footprint) return NotARequest();
  RETURN_IF_ERROR(batch.memory.Add(footprint->bytes));
  v1::ExchangeRequest fields;
  if (!fields.ParseFromString(bytes)) return NotARequest();
  batch.protocol = fields.protocol();
  batch.ping = fields.ping();
  batch.cancelled.assign(fields.cancelled().begin(), fields.cancelled().end());
  std::ranges::sort(batch.cancelled);
  return absl::OkStatus();
}

// A sample is not worth ending a stream for, whatever is wrong with it.
void ReadSample(Piece bytes, const ShardContext& context) {
  if (context.sampler == nullptr || bytes.size() > IdSampler::kMostBytes)
    return;
  const auto footprint = codec::Measure(bytes, *v1::Sample::descriptor());
  Reservation memory(context.messages);
  v1::Sample sample;
  // Decoded, an id takes up to three times what it does in the message.
  if (footprint && memory.Add(4 * footprint->bytes).ok() &&
      sample.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    context.sampler->Add(codec::Decode(sample));
  }
}

}  // namespace

struct CallQueue::Response {
  Clock::time_point now = Clock::now();
  Turn turn{kResponse};
  std::list<Call> calls;  // Those that the turn's steps belong to, in order.
  Snapshots held;
  size_t fetch_cost =
      0;  // Of looking in the cache, also for calls that then wait.
};

absl::StatusOr<CallQueue::Batch> CallQueue::Read(Piece request) const {
  RETURN_IF_ERROR(CheckCounts(request));
  const Clock::time_point now = Clock::now();
  Batch batch{.memory = Reservation(context_.messages)};
  Snapshots held;
  std::string controls;
  Piece sample;
  int open_groups = 0;  // What is in a group is not the request's own.
  while (const std::optional<codec::Field> field = codec::TakeField(request)) {
    open_groups += field->nesting();
    if (open_groups == 0 && field->Is(v1::ExchangeRequest::kCallsFieldNumber,
                                      codec::Field::kSized)) {
      RETURN_IF_ERROR(ReadCall(field->content, now, held, batch));
    } else if (open_groups == 0 &&
               field->Is(v1::ExchangeRequest::kSampleFieldNumber,
                         codec::Field::kSized)) {
      sample = field->content;
    } else {
      RETURN_IF_ERROR(batch.memory.Add(3 * field->encoding.size()));
      controls.append(reinterpret_cast<const char*>(field->encoding.data()),
                      field->encoding.size());
    }
  }
  if (!request.empty()) return NotARequest();
  if (!controls.empty()) RETURN_IF_ERROR(ReadControls(controls, batch));
  if (!sample.empty()) ReadSample(sample, context_);
  return batch;
}

absl::Status CallQueue::ReadCall(Piece bytes, Clock::time_point now,
                                 Snapshots& held, Batch& batch) const {
  std::list<Call> added;
  Call& call = added.emplace_back(context_.admission.memory());
  call.arrived = now;
  const absl::Status admitted = Admit(bytes, held, call);
  if (admitted.ok()) {
    std::list<Call>& queue = call.small ? batch.small : batch.large;
    queue.splice(queue.end(), added);
    return absl::OkStatus();
  }
  if (IsOverload(admitted)) context_.observer.OnShed();
  Observe(call, admitted.code(), Clock::now());
  RETURN_IF_ERROR(batch.memory.Add(kCallBytes));
  batch.refusals.emplace_back().set_id(codec::IdOfCall(bytes));
  codec::EncodeError(admitted, batch.refusals.back());
  return absl::OkStatus();
}

void CallQueue::Add(Batch batch) {
  small_.splice(small_.end(), batch.small);
  large_.splice(large_.end(), batch.large);
  std::ranges::move(batch.refusals, std::back_inserter(refusals_));
  refusals_memory_.Force(refusals_.size() * kCallBytes);

  if (batch.cancelled.empty()) return;
  for (std::list<Call>* calls : {&small_, &large_, &waiting_}) {
    calls->remove_if([&](const Call& call) {
      if (!std::ranges::binary_search(batch.cancelled,
                                      call.decoded.heading().id))
        return false;
      Observe(call, absl::StatusCode::kCancelled, Clock::now());
      return true;
    });
  }
}

absl::StatusOr<const Snapshot*> CallQueue::Find(const Call& call,
                                                Snapshots& held) const {
  const codec::CallHeading& wanted = call.decoded.heading();
  for (const std::shared_ptr<const Snapshot>& snapshot : held) {
    const ModelInfo& model = *snapshot->model;
    if (model.version == wanted.version && model.name == wanted.model &&
        model.content_id == wanted.content_id)
      return snapshot.get();
  }
  std::shared_ptr<const Snapshot> snapshot =
      context_.catalog.Find(wanted.model, wanted.version);
  if (snapshot && snapshot->model->content_id == wanted.content_id)
    return held.emplace_back(std::move(snapshot)).get();
  return Aborted("it {} version {} of model {}",
                 snapshot ? "has other content for" : "does not hold",
                 wanted.version, Quote(wanted.model));
}

absl::Status CallQueue::Admit(Piece bytes, Snapshots& held, Call& call) const {
  ASSIGN_OR_RETURN(call.slot, context_.admission.TakeSlot());
  RETURN_IF_ERROR(call.memory.Add(kCallBytes));
  RETURN_IF_ERROR(call.decoded.Decode(bytes, call.memory));
  const auto timeout = static_cast<int64_t>(
      std::min<uint64_t>(call.decoded.heading().timeout_micros, INT64_MAX));
  call.deadline = After(absl::Microseconds(timeout), call.arrived);
  ASSIGN_OR_RETURN(const Snapshot* snapshot, Find(call, held));
  RETURN_IF_ERROR(CheckShardQueries(call.decoded.queries(), *snapshot->model,
                                    context_.limits));

  Extent whole;
  size_t keys = 0;
  size_t key_text = 0;
  size_t widest = 0;
  for (const ShardQuery& query : call.decoded.queries()) {
    const TableInfo& table = snapshot->model->tables[query.table];
    const size_t bytes = AnswerBytes(table, query);
    whole += {bytes, query.ranks() ? bytes : CostOf(table, query)};
    key_text += KeyTextBytes(table, query);
    if (table.key_type != KeyType::kDense) keys += query.ids.size();
    widest = std::max(widest, SliceOf(table, query).width());
  }
  call.small = whole.bytes <= kResponse.bytes && whole.cost <= kResponse.cost;
  if (context_.disk != nullptr) {
    call.fetch_extent =
        FetchExtent(call.decoded.queries(), *snapshot, kResponse);
  }
  // The found keys are in a response's header and its encoding.
  if (const int64_t scanning =
          Scans::MostBytes(call.decoded.queries(), *snapshot->model)) {
    RETURN_IF_ERROR(call.memory.Add(
        scanning + 2 * std::min(key_text, MostKeyText(kMostRanked))));
    call.scans = Scans::Create(call.decoded.queries(), *snapshot->model);
    if (std::ranges::all_of(call.decoded.queries(), &ShardQuery::ranks)) {
      call.rowless = std::make_unique<Snapshot>(Snapshot{snapshot->model});
    }
  } else if (context_.scans != nullptr) {
    context_.scans->NoteLookup(call.arrived);
  }
  // A response, which may end in a whole stretch or row past its size, with its
  // steps, and the missing keys: as they are found, and in the response's
  // header and encoding.
  return call.memory.Add(
      std::min(whole.bytes, 2 * kResponse.bytes + widest * sizeof(double)) +
      3 * sizeof(Turn::Step) * call.decoded.queries().size() +
      3 * sizeof(uint32_t) * keys);
}

std::optional<codec::Message> CallQueue::Respond(v1::ResponseHeader& header) {
  ROWCALL_ASSERT(sending_.empty());
  if (!refusals_.empty()) {
    for (v1::Chunk& refusal : std::exchange(refusals_, {})) {
      *header.add_chunks() = std::move(refusal);
    }
    sending_.push_back(std::move(refusals_memory_));
  }

  // Small and large calls take turns, so that neither kind starves.
  Response response;
  Turn& turn = response.turn;
  Resume(response.now);
  large_first_ = !large_first_;
  Select(large_first_ ? large_ : small_, response);
  if (turn.taken().cost == 0) Select(large_first_ ? small_ : large_, response);

  if (response.calls.empty() && small_.empty() && large_.empty() &&
      header.ByteSizeLong() == 0) {
    return std::nullopt;
  }

  const size_t size = turn.taken().bytes;
  std::shared_ptr<std::byte[]> payload(
      new std::byte[codec::kSendOffset + size]);
  std::byte* out = payload.get() + codec::kSendOffset;
  const Piece rows(out, size);
  for (Turn::Step& step : turn.steps()) {
    step.out = std::exchange(out, out + step.stretch.extent().bytes);
  }
  turn.Run(context_.cores);
  Conclude(response, header);

  codec::Message message;
  const size_t header_size = header.ByteSizeLong();
  message.Reserve(header_size + 16);
  message.AppendPrefix(v1::ExchangeResponse::kHeaderFieldNumber, header_size);
  message.Append(header);
  message.AppendPrefix(v1::ExchangeResponse::kPayloadFieldNumber, size);
  message.Append(rows, std::move(payload));
  return message;
}

void CallQueue::Resume(Clock::time_point now) {
  // They go to the front, in the order in which they came.
  for (auto after = waiting_.end(); after != waiting_.begin();) {
    const auto call = std::prev(after);
    if (call->waiting() && now < call->deadline) {
      --after;
    } else {
      QueueOf(*call).splice(QueueOf(*call).begin(), waiting_, call);
    }
  }
}

void CallQueue::Select(std::list<Call>& calls, Response& response) {
  while (!calls.empty() && !response.turn.full() &&
         response.fetch_cost < kResponse.cost) {
    Call& call = calls.front();
    const size_t first = response.turn.steps().size();
    const absl::StatusOr<bool> added = AddSteps(call, response);
    call.status = added.status();
    call.steps = response.turn.steps().size() - first;
    std::list<Call>& next = added.value_or(true) ? response.calls : waiting_;
    next.splice(next.end(), calls, calls.begin());
  }
}

absl::StatusOr<bool> CallQueue::AddSteps(Call& call, Response& response) {
  const bool scanned = call.scans != nullptr && call.scans->started();
  if (response.now >= call.deadline) {
    if (scanned) return DeadlineExceeded("the deadline passed during the scan");
    context_.observer.OnShed();
    return DeadlineExceeded("the deadline passed before its turn came");
  }
  const Snapshot* snapshot = scanned ? call.rowless.get() : nullptr;
  if (snapshot == nullptr) {
    ASSIGN_OR_RETURN(snapshot, Find(call, response.held));
  }
  if (call.scans != nullptr) {
    if (!scanned)
      call.scans->Start(*snapshot, TermsOf(call, snapshot, response),
                        context_.scans);
    if (!call.scans->done()) return false;
    RETURN_IF_ERROR(NoteShed(call.scans->Outcome()));
  }
  if (!call.fetch_extent) {
    Fill(call, *snapshot, response.turn);
    return true;
  }
  if (call.fetch == nullptr) {
    Turn turn(*call.fetch_extent);
    Fill(call, *snapshot, turn);
    response.fetch_cost += turn.taken().cost;
    call.fetch = std::make_unique<Fetch>(std::move(turn));
    if (call.fetch->has_misses()) {
      call.fetch->ReadMisses(*context_.disk, TermsOf(call, snapshot, response));
    }
  }
  if (call.fetch->waiting()) return false;
  RETURN_IF_ERROR(NoteShed(call.fetch->status()));
  response.turn.Append(call.fetch->turn(), *snapshot);
  return true;
}

Errand::Terms CallQueue::TermsOf(const Call& call, const Snapshot* snapshot,
                                 const Response& response) const {
  return {*std::ranges::find(response.held, snapshot,
                             &std::shared_ptr<const Snapshot>::get),
          call.deadline, context_.wake};
}

absl::Status CallQueue::NoteShed(absl::Status status) const {
  if (IsOverload(status)) context_.observer.OnShed();
  return status;
}

void CallQueue::Fill(Call& call, const Snapshot& snapshot, Turn& turn) {
  const std::span<const ShardQuery> queries = call.decoded.queries();
  while (call.query < queries.size() && !turn.full()) {
    if (!call.execution) {
      call.execution.emplace(
          queries[call.query],
          call.scans ? call.scans->found(call.query) : nullptr);
    }
    turn.Add(*call.execution, call.query, snapshot);
    if (!call.execution->done()) continue;
    call.execution.reset();
    ++call.query;
  }
}

// Gives each of the response's calls its chunk, and ends it or queues it again.
void CallQueue::Conclude(Response& response, v1::ResponseHeader& header) {
  const Clock::time_point now = Clock::now();
  std::span<Turn::Step> steps = response.turn.steps();
  for (auto next = response.calls.begin(); next != response.calls.end();) {
    const auto place = next++;
    Call& call = *place;
    call.fetch = nullptr;
    v1::Chunk& chunk = *header.add_chunks();
    chunk.set_id(call.decoded.heading().id);
    for (const Turn::Step& step : steps.first(call.steps)) {
      chunk.set_size(chunk.size() + step.stretch.extent().bytes);
      NoteStep(step, call);
    }
    steps = steps.subspan(call.steps);

    if (!call.status.ok()) {
      codec::EncodeError(call.status, chunk);
    } else if (call.query < call.decoded.queries().size()) {
      chunk.set_more(true);
      // Calls are answered in order, but none waits for all of a long one.
      std::list<Call>& queue = QueueOf(call);
      queue.splice(call.cost_so_far > kTurnCost ? queue.end() : queue.begin(),
                   response.calls, place);
      continue;
    } else {
      for (v1::MissingKeys& keys : call.missing)
        *chunk.add_missing() = std::move(keys);
      for (size_t query = 0; call.scans && query < call.query; ++query) {
        const Found* found = call.scans->found(query);
        if (found == nullptr || found->key_text.empty()) continue;
        v1::FoundKeys& keys = *chunk.add_found();
        keys.set_query(query);
        keys.set_text(found->key_text);
      }
    }
    Observe(call, call.status.code(), now);
    sending_.push_back(std::move(call.memory));
  }
}

void CallQueue::NoteStep(const Turn::Step& step, Call& call) const {
  call.status.Update(step.status);
  if (!call.status.ok()) return;
  call.cost_so_far += step.stretch.extent().cost;
  const auto listed = [&] {
    return !call.missing.empty() && call.missing.back().query() == step.query;
  };
  if (!step.missing.empty()) {
    if (!listed()) call.missing.emplace_back().set_query(step.query);
    codec::Append<uint32_t>(step.missing,
                            *call.missing.back().mutable_positions());
  }
  if (!step.ends_query) return;
  const ShardQuery& query = call.decoded.queries()[step.query];
  const ModelInfo& model = *step.snapshot->model;
  context_.observer.OnShardQuery(
      model, model.tables[query.table], query.ids.size(),
      listed() ? call.missing.back().positions_size() : 0);
}

void CallQueue::Observe(const Call& call, absl::StatusCode code,
                        Clock::time_point now) const {
  context_.observer.OnShardCall(code, now - call.arrived);
}

}  // namespace rowcall
