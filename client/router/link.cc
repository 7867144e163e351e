#include "client/router/link.h"

#include <algorithm>
#include <utility>

#include "client/wire/convert.h"
#include "client/wire/shard_codec.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall {
namespace {

using std::chrono::milliseconds;

// A server is given up after 3 s of silence. Beats are counted, not timed, so
// that a pause of this process does not look like one of the server.
constexpr milliseconds kBeat{250};
constexpr int kMostSilentBeats = 12;

constexpr milliseconds kFirstBackoff{50};
constexpr milliseconds kLongestBackoff{500};
constexpr milliseconds kHurriedBackoff{20};
constexpr milliseconds kConnectPatience{250};

// Only so much is sent before it is answered. The rest waits here, where it can
// still expire or be cancelled at no cost to the server. No call takes more
// than an eighth of the window, so that a huge one leaves room for others.
constexpr size_t kWindow = size_t{16} << 20;
size_t WindowShare(const Plan::Part& part) {
  return std::clamp(Link::CostOf(part), kWindow / 128, kWindow / 8);
}

constexpr size_t kCoalescedBytes = size_t{1} << 20;
// Room in a message for a ping and a window's worth of cancellations.
constexpr size_t kControlBytes = 1024;

}  // namespace

Link::Link(Endpoint endpoint, Transport& transport, Owner& owner)
    : endpoint_(std::move(endpoint)),
      transport_(transport),
      owner_(owner),
      request_(std::make_unique<v1::ExchangeRequest>()),
      header_(std::make_unique<v1::ResponseHeader>()) {}

Link::~Link() {
  if (stream_ != nullptr) stream_->Abandon();
}

size_t Link::CostOf(const Plan::Part& part) {
  constexpr size_t kPerCall = 4096;
  constexpr size_t kPerId = 64;
  return kPerCall + kPerId * part.ids + part.answer_bytes;
}

absl::StatusOr<uint64_t> Link::Start(const Attempt& attempt) {
  constexpr size_t kCallFields = 64;
  const size_t bytes = wire::EncodedSizeBound(attempt.part->queries) +
                       kCallFields + attempt.model->name.size() +
                       attempt.model->content_id.size();
  if (bytes + kControlBytes > max_request_bytes_) {
    return ResourceExhausted(
        "a message of {} is above its limit of {}; split the request or raise "
        "--max-request-bytes",
        FormatBytes(bytes + kControlBytes), FormatBytes(max_request_bytes_));
  }
  // Behind a long queue, a call would expire just as its turn came.
  if (const auto oldest =
          unsent_.empty() ? pending_.end() : pending_.find(unsent_.front());
      oldest != pending_.end() &&
      attempt.started - oldest->second.attempt.started >
          (attempt.deadline - attempt.started) / 4) {
    return ResourceExhausted("it is overloaded: {} calls are waiting for it",
                             unsent_.size());
  }
  pending_.emplace(++last_id_, Pending{attempt, bytes});
  outstanding_ += CostOf(*attempt.part);
  unsent_.push_back(last_id_);
  return last_id_;
}

void Link::Cancel(uint64_t id) {
  // It may be among the attempts that OnClosed() is ending.
  if (pending_.contains(id) && Remove(id).sent) cancelled_.push_back(id);
}

Link::Pending Link::Remove(uint64_t id) {
  Pending pending = std::move(pending_.extract(id).mapped());
  outstanding_ -= CostOf(*pending.attempt.part);
  if (pending.sent) window_used_ -= WindowShare(*pending.attempt.part);
  return pending;
}

void Link::Tick(Clock::time_point now) {
  if (now >= next_tick_) {
    next_tick_ = now + kBeat;
    if (stream_ == nullptr) {
      Connect(now);
    } else if (++silent_beats_ > kMostSilentBeats) {
      Drop(Unavailable("no answer for {} s",
                       (kBeat * kMostSilentBeats).count() / 1000));
    } else {
      wants_ping_ = !awaits_pong_;
    }
  }
  Flush();
  if (stream_ != nullptr) stream_->Listen();
}

bool Link::Hurry(Clock::time_point now) {
  if (stream_ == nullptr && now >= dialed_ + kHurriedBackoff) Connect(now);
  return stream_ != nullptr && server_id_.empty() &&
         now < dialed_ + kConnectPatience;
}

void Link::Connect(Clock::time_point now) {
  dialed_ = now;
  next_tick_ = now + kBeat;
  stream_ = transport_.Open(endpoint_, *this);
}

void Link::Drop(const absl::Status& why) {
  if (stream_ != nullptr) stream_->Abandon();
  OnClosed(why);
}

void Link::OnClosed(const absl::Status& why) {
  stream_ = nullptr;
  writable_ = greeted_ = wants_ping_ = awaits_pong_ = false;
  server_id_.clear();
  silent_beats_ = 0;
  latency_ = slow_allowance_ = {};
  backoff_ =
      std::clamp<Clock::duration>(2 * backoff_, kFirstBackoff, kLongestBackoff);
  next_tick_ = Clock::now() + backoff_;
  owner_.OnReport(*this, why);

  // Ending one attempt can cancel another, so each is looked up afresh.
  while (!pending_.empty()) {
    owner_.OnEnded(*this, Remove(pending_.begin()->first).attempt,
                   Unavailable("{}", Message(why)));
  }
  unsent_.clear();
  cancelled_.clear();
}

void Link::OnWritable() {
  writable_ = true;
  Flush();
}

void Link::Flush() {
  if (!writable_ ||
      (greeted_ && !wants_ping_ && unsent_.empty() && cancelled_.empty()))
    return;
  v1::ExchangeRequest& request = *request_;
  request.Clear();
  if (!std::exchange(greeted_, true)) request.set_protocol(wire::kProtocol);
  if (std::exchange(wants_ping_, false)) {
    request.set_ping(true);
    awaits_pong_ = true;
    pinged_ = Clock::now();
  }
  request.mutable_cancelled()->Add(cancelled_.begin(), cancelled_.end());
  cancelled_.clear();
  AddCalls(request);

  wire::Message message;
  message.Append(request);
  if (message.size() == 0) return;
  if (message.size() > kCoalescedBytes)
    request_ = std::make_unique<v1::ExchangeRequest>();
  writable_ = false;
  stream_->Write(std::move(message));
}

void Link::AddCalls(v1::ExchangeRequest& request) {
  const Clock::time_point now = Clock::now();
  size_t bytes = kControlBytes;
  for (; !unsent_.empty() && window_used_ < kWindow; unsent_.pop_front()) {
    const auto found = pending_.find(unsent_.front());
    if (found == pending_.end() || found->second.attempt.deadline <= now)
      continue;
    Pending& pending = found->second;
    bytes += pending.request_bytes;
    if (request.calls_size() > 0 &&
        bytes > std::min(kCoalescedBytes, max_request_bytes_))
      return;

    const Attempt& attempt = pending.attempt;
    v1::Call& call = *request.add_calls();
    call.set_id(found->first);
    call.set_timeout_micros(
        std::chrono::ceil<std::chrono::microseconds>(attempt.deadline - now)
            .count());
    call.set_model(attempt.model->name);
    call.set_version(attempt.model->version);
    call.set_content_id(attempt.model->content_id);
    for (const ShardQuery& query : attempt.part->queries)
      wire::Encode(query, *call.add_queries());
    pending.sent = true;
    window_used_ += WindowShare(*attempt.part);
  }
}

void Link::OnMessage(const wire::Received& message) {
  silent_beats_ = 0;
  absl::StatusOr<PieceReader> payload =
      wire::DecodeResponse(message.pieces, *header_);
  if (const absl::Status status =
          payload.ok() ? ReadNews(*header_) : payload.status();
      !status.ok()) {
    Drop(status);
    return;
  }
  for (const v1::Chunk& chunk : header_->chunks())
    ReadChunk(chunk, message, *payload);
  Flush();
  // After the last answer, listening waits for the next call or tick.
  const bool idle =
      header_->chunks_size() > 0 && pending_.empty() && !awaits_pong_;
  if (stream_ != nullptr && !idle) stream_->Listen();
}

absl::Status Link::ReadNews(const v1::ResponseHeader& header) {
  if (server_id_.empty()) {
    if (header.protocol() < wire::kOldestProtocol ||
        header.protocol() > wire::kProtocol) {
      return FailedPrecondition(
          "it speaks protocol {}, and this router {} to {}; upgrade the older",
          header.protocol(), wire::kOldestProtocol, wire::kProtocol);
    }
    max_request_bytes_ = header.max_request_bytes();
    backoff_ = {};
  }
  if (header.has_report()) {
    ASSIGN_OR_RETURN(Report report, wire::Decode(header.report()));
    server_id_ = report.server_id;
    owner_.OnReport(*this, std::make_shared<const Report>(std::move(report)));
  }
  if (header.pong()) {
    awaits_pong_ = false;
    if (Clock::now() <= pinged_ + slow_allowance_) slow_allowance_ = {};
  }
  return absl::OkStatus();
}

void Link::ReadChunk(const v1::Chunk& chunk, const wire::Received& message,
                     PieceReader& payload) {
  const auto found = pending_.find(chunk.id());
  if (found == pending_.end()) {
    payload.Skip(chunk.size());
    return;
  }
  Answer& answer = found->second.answer;
  payload.Visit(chunk.size(),
                [&](Piece piece) { answer.pieces.push_back(piece); });
  answer.owners.push_back(message.owner);
  if (chunk.more()) return;

  Pending pending = Remove(chunk.id());
  if (chunk.code() != 0) {
    owner_.OnEnded(*this, pending.attempt,
                   absl::Status(static_cast<absl::StatusCode>(chunk.code()),
                                chunk.message()));
    return;
  }
  const size_t queries = pending.attempt.part->queries.size();
  for (const v1::MissingKeys& missing : chunk.missing()) {
    if (missing.query() >= queries) continue;
    pending.answer.missing.resize(queries);
    pending.answer.missing[missing.query()].assign(missing.positions().begin(),
                                                   missing.positions().end());
  }
  const Clock::duration took = Clock::now() - pending.attempt.started;
  if (took <= slow_allowance_) slow_allowance_ = {};
  latency_ = latency_ == Clock::duration::zero()
                 ? took
                 : latency_ + (took - latency_) / 16;
  owner_.OnEnded(*this, pending.attempt, std::move(pending.answer));
}

}  // namespace rowcall
