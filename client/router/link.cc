#include "client/router/link.h"

#include <algorithm>
#include <utility>

#include "core/base/reason.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "net/codec/description_codec.h"
#include "net/codec/shard_codec.h"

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

// A window holds 128 of the shortest calls, or 8 long ones.
constexpr size_t kWindow = size_t{16} << 20;
constexpr size_t kLongCall = kWindow / 8;
size_t WindowShare(const ShardCall& part) {
  return std::clamp(Link::CostOf(part), kWindow / 128, kLongCall);
}

// A piece of an answer keeps the whole buffer that it arrived in. One that is
// shorter than this, and must wait for the rest, is copied out.
constexpr size_t kLeastKept = size_t{128} << 10;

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

size_t Link::CostOf(const ShardCall& part) {
  constexpr size_t kPerCall = 4096;
  return kPerCall + part.cost;
}

Link::Window& Link::WindowOf(const ShardCall& part) {
  return CostOf(part) < kLongCall ? short_calls_ : long_calls_;
}

int64_t Link::MostBytes(const ShardCall& part) {
  // The message, its encoding, the answer, and a list of missing keys as it
  // arrives and as it is kept.
  return 2 * codec::EncodedSizeBound(part.queries) + part.answer_bytes +
         2 * sizeof(uint32_t) * part.keys;
}

absl::StatusOr<uint64_t> Link::Start(const Attempt& attempt) {
  constexpr size_t kCallFields = 64;
  const size_t bytes = codec::EncodedSizeBound(attempt.part->queries) +
                       kCallFields + attempt.model->name.size() +
                       attempt.model->content_id.size();
  if (bytes + kControlBytes > max_request_bytes_) {
    return ResourceExhausted(
        "a message of {} is above its limit of {}; split the request or raise "
        "--max-request-bytes",
        FormatBytes(bytes + kControlBytes), FormatBytes(max_request_bytes_));
  }
  std::deque<uint64_t>& unsent = WindowOf(*attempt.part).unsent;
  // Behind a long queue, a call would expire just as its turn came.
  if (const auto oldest =
          unsent.empty() ? pending_.end() : pending_.find(unsent.front());
      oldest != pending_.end() &&
      attempt.started - oldest->second.attempt.started >
          (attempt.deadline - attempt.started) / 4) {
    return Overloaded("{} calls are waiting for it", unsent.size());
  }
  pending_.emplace(++last_id_, Pending{attempt, bytes});
  outstanding_ += CostOf(*attempt.part);
  unsent.push_back(last_id_);
  return last_id_;
}

void Link::Cancel(uint64_t id) {
  // It may be among the attempts that OnClosed() is ending.
  if (pending_.contains(id) && Remove(id).sent) cancelled_.push_back(id);
}

Link::Pending Link::Remove(uint64_t id) {
  Pending pending = std::move(pending_.extract(id).mapped());
  const ShardCall& part = *pending.attempt.part;
  outstanding_ -= CostOf(part);
  if (pending.sent) WindowOf(part).used -= WindowShare(part);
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
    const Pending ended = Remove(pending_.begin()->first);
    // A server that had no memory for a large message ends the stream. Sending
    // that message again would end the next stream too.
    const bool to_blame = absl::IsResourceExhausted(why) && ended.sent &&
                          ended.request_bytes > kCoalescedBytes;
    owner_.OnEnded(*this, ended.attempt,
                   to_blame ? why : Unavailable("{}", Message(why)));
  }
  short_calls_.unsent.clear();
  long_calls_.unsent.clear();
  cancelled_.clear();
}

void Link::OnWritable() {
  writable_ = true;
  Flush();
}

void Link::Flush() {
  if (!writable_ || (greeted_ && !wants_ping_ && short_calls_.unsent.empty() &&
                     long_calls_.unsent.empty() && cancelled_.empty()))
    return;
  v1::ExchangeRequest& request = *request_;
  request.Clear();
  if (!std::exchange(greeted_, true)) request.set_protocol(codec::kProtocol);
  if (std::exchange(wants_ping_, false)) {
    request.set_ping(true);
    awaits_pong_ = true;
    pinged_ = Clock::now();
  }
  request.mutable_cancelled()->Add(cancelled_.begin(), cancelled_.end());
  cancelled_.clear();
  size_t bytes = kControlBytes;
  // Each kind goes first in turn, or a stream of one would keep the other out.
  long_first_ = !long_first_;
  AddCalls(long_first_ ? long_calls_ : short_calls_, request, bytes);
  AddCalls(long_first_ ? short_calls_ : long_calls_, request, bytes);

  codec::Message message;
  message.Append(request);
  if (message.size() == 0) return;
  if (message.size() > kCoalescedBytes)
    request_ = std::make_unique<v1::ExchangeRequest>();
  writable_ = false;
  stream_->Write(std::move(message));
}

// `bytes` is the size of the message so far.
void Link::AddCalls(Window& window, v1::ExchangeRequest& request,
                    size_t& bytes) {
  if (window.unsent.empty()) return;
  const Clock::time_point now = Clock::now();
  for (; !window.unsent.empty() && window.used < kWindow;
       window.unsent.pop_front()) {
    const auto found = pending_.find(window.unsent.front());
    if (found == pending_.end() || found->second.attempt.deadline <= now)
      continue;
    Pending& pending = found->second;
    if (request.calls_size() > 0 &&
        bytes + pending.request_bytes >
            std::min(kCoalescedBytes, max_request_bytes_))
      return;
    bytes += pending.request_bytes;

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
      codec::Encode(query, *call.add_queries());
    pending.sent = true;
    window.used += WindowShare(*attempt.part);
  }
}

void Link::OnMessage(const codec::Received& message) {
  silent_beats_ = 0;
  absl::StatusOr<PieceReader> payload =
      codec::DecodeResponse(message.pieces, *header_);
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
    if (header.protocol() < codec::kOldestProtocol ||
        header.protocol() > codec::kProtocol) {
      return FailedPrecondition(
          "it speaks protocol {}, and this router {} to {}; upgrade the older",
          header.protocol(), codec::kOldestProtocol, codec::kProtocol);
    }
    max_request_bytes_ = header.max_request_bytes();
    backoff_ = {};
  }
  if (header.has_report()) {
    ASSIGN_OR_RETURN(Report report, codec::Decode(header.report()));
    server_id_ = report.server_id;
    owner_.OnReport(*this, std::make_shared<const Report>(std::move(report)));
  }
  if (header.pong()) {
    awaits_pong_ = false;
    if (Clock::now() <= pinged_ + slow_allowance_) slow_allowance_ = {};
  }
  return absl::OkStatus();
}

void Link::ReadChunk(const v1::Chunk& chunk, const codec::Received& message,
                     PieceReader& payload) {
  const auto found = pending_.find(chunk.id());
  if (found == pending_.end()) {
    payload.Skip(chunk.size());
    return;
  }
  Answer& answer = found->second.answer;
  if (!chunk.more() || chunk.size() >= kLeastKept) {
    payload.Visit(chunk.size(),
                  [&](Piece piece) { answer.pieces.push_back(piece); });
    answer.owners.push_back(message.owner);
  } else if (chunk.size() > 0) {
    auto copy = std::make_shared_for_overwrite<std::byte[]>(chunk.size());
    payload.Read(chunk.size(), copy.get());
    answer.pieces.emplace_back(copy.get(), chunk.size());
    answer.owners.push_back(std::move(copy));
  }
  if (chunk.more()) return;

  Pending pending = Remove(chunk.id());
  if (chunk.code() != 0) {
    owner_.OnEnded(*this, pending.attempt, codec::DecodeError(chunk));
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
