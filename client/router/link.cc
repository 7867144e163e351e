#include "client/router/link.h"

#include <algorithm>
#include <utility>

#include "core/base/reason.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "net/codec/call_codec.h"
#include "net/codec/description_codec.h"
#include "net/codec/shard_codec.h"
#include "net/codec/usage_codec.h"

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
size_t WindowShare(const ShardCall& work) {
  return std::clamp(Link::CostOf(work), kWindow / 128, kLongCall);
}

// A piece of an answer keeps the whole buffer that it arrived in. One that is
// shorter than this, and must wait for the rest, is copied out.
constexpr size_t kLeastKept = size_t{128} << 10;

constexpr size_t kCoalescedBytes = size_t{1} << 20;
// Room in a message for a ping and so many cancellations.
constexpr size_t kControlBytes = 1024;
constexpr size_t kMostCancelled = 100;

}  // namespace

Link::Link(Endpoint endpoint, Transport& transport, Owner& owner)
    : endpoint_(std::move(endpoint)),
      transport_(transport),
      owner_(owner),
      header_(std::make_unique<v1::ResponseHeader>()) {}

Link::~Link() {
  ROWCALL_ASSERT(running_.empty());
  if (stream_ != nullptr) stream_->Abandon();
}

size_t Link::CostOf(const ShardCall& work) {
  constexpr size_t kPerCall = 4096;
  return kPerCall + work.cost;
}

int64_t Link::MostBytes(const ShardCall& work) {
  // The message, the answer, and the missing and found keys as they arrive and
  // as they are kept.
  return codec::EncodedSizeBound(work.queries) + work.answer_bytes +
         2 * (sizeof(uint32_t) * work.keys + work.key_text_bytes);
}

absl::Status Link::Start(RemoteCall& call, bool from_disk,
                         Clock::time_point now) {
  ROWCALL_ASSERT(stream_ != nullptr && call.AttemptOn(this) == nullptr);
  constexpr size_t kCallFields = 64;
  const ModelInfo& model = *call.lookup->model;
  const size_t bytes = codec::EncodedSizeBound(call.work->queries) +
                       kCallFields + model.name.size() +
                       model.content_id.size();
  if (bytes + kControlBytes > max_request_bytes_) {
    return ResourceExhausted(
        "a message of {} is above its limit of {}; split the request or raise "
        "--max-request-bytes",
        FormatBytes(bytes + kControlBytes), FormatBytes(max_request_bytes_));
  }
  const uint8_t window = (CostOf(*call.work) < kLongCall ? 0 : 1) +
                         (from_disk || call.work->scans ? 2 : 0);
  std::deque<uint64_t>& unsent = windows_[window].unsent;
  if (const auto oldest =
          unsent.empty() ? running_.end() : running_.find(unsent.front());
      oldest != running_.end() &&
      !CheckQueueWait(now - oldest->second->AttemptOn(this)->started,
                      call.lookup->deadline - now)
           .ok()) {
    return Overloaded("{} calls are waiting for it", unsent.size());
  }
  call.attempts.push_back({this, ++last_id_, now, bytes, window});
  running_.emplace(last_id_, &call);
  outstanding_ += CostOf(*call.work);
  unsent.push_back(last_id_);
  return absl::OkStatus();
}

void Link::Cancel(RemoteCall& call) {
  Attempt& attempt = *call.AttemptOn(this);
  if (attempt.sent) cancelled_.push_back(attempt.id);
  End(call).answer = {};
}

void Link::SendSample(const IdSample& sample) {
  if (sample.empty()) return;
  v1::Sample fields;
  codec::Encode(sample, fields);
  codec::Message message;
  message.AppendPrefix(v1::ExchangeRequest::kSampleFieldNumber,
                       fields.ByteSizeLong());
  message.Append(fields);
  if (message.size() <= max_request_bytes_) sample_ = std::move(message);
}

Attempt& Link::End(RemoteCall& call) {
  Attempt& attempt = *call.AttemptOn(this);
  ROWCALL_ASSERT(running_.contains(attempt.id));
  running_.erase(std::exchange(attempt.id, 0));
  outstanding_ -= CostOf(*call.work);
  if (attempt.sent) windows_[attempt.window].used -= WindowShare(*call.work);
  ROWCALL_ASSERT(!running_.empty() ||
                 outstanding_ + windows_[attempt.window].used == 0);
  return attempt;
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
  sample_.reset();
  silent_beats_ = 0;
  latency_ = slow_allowance_ = {};
  backoff_ =
      std::clamp<Clock::duration>(2 * backoff_, kFirstBackoff, kLongestBackoff);
  next_tick_ = Clock::now() + backoff_;
  owner_.OnReport(*this, why);

  // The oldest is retried first. Ending one attempt can cancel another, so each
  // is looked up afresh.
  std::vector<uint64_t> ids;
  ids.reserve(running_.size());
  for (const auto& [id, call] : running_) ids.push_back(id);
  std::ranges::sort(ids);
  for (const uint64_t id : ids) {
    if (!running_.contains(id)) continue;
    RemoteCall& call = *running_[id];
    const Attempt& ended = End(call);
    // A server that had no memory for a large message ends the stream. Sending
    // that message again would end the next stream too.
    const bool to_blame = absl::IsResourceExhausted(why) && ended.sent &&
                          ended.request_bytes > kCoalescedBytes;
    owner_.OnEnded(*this, call,
                   to_blame ? why : Unavailable("{}", Message(why)));
  }
  for (Window& window : windows_) window.unsent.clear();
  cancelled_.clear();
}

void Link::OnWritable() {
  writable_ = true;
  Flush();
}

void Link::Flush() {
  while (writable_ && WriteMessage()) {
  }
}

// Returns whether there was anything to write.
bool Link::WriteMessage() {
  if (sample_) {
    writable_ = stream_->Write(*std::exchange(sample_, std::nullopt));
    return true;
  }
  const bool has_controls = !greeted_ || wants_ping_ || !cancelled_.empty();
  const auto is_idle = [](const Window& one) { return one.unsent.empty(); };
  if (!has_controls && std::ranges::all_of(windows_, is_idle)) return false;
  codec::Message request;
  if (has_controls) AddControls(request);
  // Each kind goes first in turn, or a stream of one would keep the other out.
  ++first_window_;
  size_t call_bytes = 0;
  // New calls follow the cancellations that made room for them.
  for (size_t i = 0; i < windows_.size() && cancelled_.empty(); ++i) {
    AddCalls(windows_[(first_window_ + i) % windows_.size()], request,
             call_bytes);
  }
  if (request.size() == 0) return false;
  writable_ = stream_->Write(std::move(request));
  return true;
}

void Link::AddControls(codec::Message& request) {
  v1::ExchangeRequest fields;
  if (!std::exchange(greeted_, true)) fields.set_protocol(codec::kProtocol);
  if (std::exchange(wants_ping_, false)) {
    fields.set_ping(true);
    awaits_pong_ = true;
    pinged_ = Clock::now();
  }
  const size_t left =
      cancelled_.size() - std::min(cancelled_.size(), kMostCancelled);
  fields.mutable_cancelled()->Add(cancelled_.begin() + left, cancelled_.end());
  cancelled_.resize(left);
  request.Append(fields);
}

// `call_bytes` is the most that the message's calls take so far.
void Link::AddCalls(Window& window, codec::Message& request,
                    size_t& call_bytes) {
  if (window.unsent.empty()) return;
  const Clock::time_point now = Clock::now();
  for (; !window.unsent.empty() && window.used < kWindow;
       window.unsent.pop_front()) {
    const auto found = running_.find(window.unsent.front());
    if (found == running_.end()) continue;
    RemoteCall& call = *found->second;
    const RunningLookup& lookup = *call.lookup;
    if (lookup.deadline <= now) continue;
    Attempt& attempt = *call.AttemptOn(this);
    if (call_bytes > 0 && kControlBytes + call_bytes + attempt.request_bytes >
                              std::min(kCoalescedBytes, max_request_bytes_))
      return;
    call_bytes += attempt.request_bytes;

    const auto timeout =
        std::chrono::ceil<std::chrono::microseconds>(lookup.deadline - now);
    codec::AppendCall({.id = attempt.id,
                       .timeout_micros = static_cast<uint64_t>(timeout.count()),
                       .model = lookup.model->name,
                       .version = lookup.model->version,
                       .content_id = lookup.model->content_id},
                      call.work->queries, request);
    attempt.sent = true;
    window.used += WindowShare(*call.work);
  }
}

// Only a call's first attempt writes to its rooms. Two replicas' sums may
// differ in their last bits, and must not be mixed.
void Link::FindRooms(Piece head, size_t from, std::vector<Room>& rooms) {
  const std::optional<size_t> payload = codec::DecodeHead(head, *header_);
  if (!payload) return;
  size_t skip = from - *payload;
  for (const v1::Chunk& chunk : header_->chunks()) {
    const size_t skipped = std::min<size_t>(skip, chunk.size());
    skip -= skipped;
    size_t wanted = chunk.size() - skipped;
    if (wanted == 0) continue;
    const auto found = running_.find(chunk.id());
    if (found == running_.end()) return;
    const RemoteCall& call = *found->second;
    if (call.attempts[0].link != this) return;
    size_t offset = call.attempts[0].answer.size + skipped;
    for (Room room : call.work->rooms) {
      const size_t filled = std::min(offset, room.size());
      offset -= filled;
      room = room.subspan(filled, std::min(wanted, room.size() - filled));
      wanted -= room.size();
      if (!room.empty()) rooms.push_back(room);
    }
    if (wanted > 0) return;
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
  const Clock::time_point now = Clock::now();
  for (const v1::Chunk& chunk : header_->chunks())
    ReadChunk(chunk, message, *payload, now);
  Flush();
  // After the last answer, listening waits for the next call or tick.
  const bool idle =
      header_->chunks_size() > 0 && running_.empty() && !awaits_pong_;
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
    takes_samples_ = header.takes_samples();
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
                     PieceReader& payload, Clock::time_point now) {
  const auto found = running_.find(chunk.id());
  if (found == running_.end()) {
    payload.Skip(chunk.size());
    return;
  }
  RemoteCall& call = *found->second;
  Answer& answer = call.AttemptOn(this)->answer;
  if (!chunk.more() || chunk.size() >= kLeastKept) {
    payload.Visit(chunk.size(), [&](Piece piece) { answer.Add(piece); });
    answer.owners.insert(answer.owners.end(), message.owners.begin(),
                         message.owners.end());
  } else if (chunk.size() > 0) {
    auto copy = std::make_shared_for_overwrite<std::byte[]>(chunk.size());
    payload.Read(chunk.size(), copy.get());
    answer.Add({copy.get(), chunk.size()});
    answer.owners.push_back(std::move(copy));
  }
  if (chunk.more()) return;

  Attempt& ended = End(call);
  const Clock::duration took = ended.took = now - ended.started;
  if (chunk.code() != 0) {
    absl::Status error = codec::DecodeError(chunk);
    // A replica whose disk fails is quick, and would draw more than its share.
    if (absl::IsUnavailable(error)) MarkSlow(call.allowance);
    return owner_.OnEnded(*this, call, std::move(error));
  }
  const size_t queries = call.work->queries.size();
  for (const v1::MissingKeys& missing : chunk.missing()) {
    if (missing.query() >= queries) continue;
    answer.missing.resize(queries);
    answer.missing[missing.query()].assign(missing.positions().begin(),
                                           missing.positions().end());
  }
  for (const v1::FoundKeys& found_keys : chunk.found()) {
    if (found_keys.query() >= queries) continue;
    answer.key_text.resize(queries);
    answer.key_text[found_keys.query()] = found_keys.text();
  }
  if (took <= slow_allowance_) slow_allowance_ = {};
  // A long scan would put off the hedges of the small calls after it.
  if (!call.work->scans) {
    latency_ = latency_ == Clock::duration::zero()
                   ? took
                   : latency_ + (took - latency_) / 16;
  }
  owner_.OnEnded(*this, call, absl::OkStatus());
}

}  // namespace rowcall
