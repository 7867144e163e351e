#include "server/services/direct_connection.h"

#include <utility>

#include "core/base/assert.h"
#include "core/base/reason.h"
#include "net/transport/transport.h"
#include "server/connections/sockets.h"
#include "server/services/authenticator.h"

namespace rowcall {
namespace {

// What gRPC allows for all of a call's headers.
constexpr size_t kLongestToken = size_t{8} << 10;

// A turn's reading: the largest message that is parsed on the loop, or as many
// small ones as a session has room for.
constexpr size_t kTurnBytes = size_t{1} << 20;
constexpr size_t kLeastMessageBytes = kTurnBytes / 256;
constexpr int kTurnReads = 16;

}  // namespace

DirectConnection::DirectConnection(Shared& shared, Descriptor socket)
    : shared_(shared),
      context_(shared.context),
      socket_(std::move(socket), shared.epoll),
      unfilled_(context_.messages) {
  if (!shared.epoll.Watch(socket_.descriptor(), this).ok()) Close();
}

DirectConnection::~DirectConnection() { ROWCALL_ASSERT(done()); }

bool DirectConnection::TakeTurn() {
  bool more = false;
  if (state_ <= State::kOpen) {
    socket_.Flush();
    receiving_ = true;
    const absl::StatusOr<bool> received = Receive();
    receiving_ = false;
    if (!received.ok()) Fail(received.status());
    more = received.value_or(false);
  }
  if (socket_.hung_up() && state_ == State::kOpen) Close();
  const bool was_reading = reading_;
  if (state_ == State::kOpen) Send();
  if (state_ != State::kOpen) {
    return state_ == State::kGreeting ? more : Linger();
  }
  return more || (reading_ && !was_reading) || (writing_ && socket_.flushed());
}

// Returns whether it left anything unread for want of time.
absl::StatusOr<bool> DirectConnection::Receive() {
  size_t bytes = 0;
  for (int reads = 0; reading_;) {
    if (bytes >= kTurnBytes) return true;
    ASSIGN_OR_RETURN(std::optional<codec::Received> message,
                     socket_.Next(state_ == State::kGreeting
                                      ? kLongestToken
                                      : context_.options.max_request_bytes));
    if (!message) {
      if (socket_.readable() && reads++ < kTurnReads) {
        RETURN_IF_ERROR(socket_.Receive());
        continue;
      }
      // The Visit accounts for the bytes that have come.
      RETURN_IF_ERROR(unfilled_.Resize(socket_.unfilled()));
      return socket_.readable();
    }
    unfilled_.Force(0);
    bytes += std::max(message->size(), kLeastMessageBytes);
    if (state_ == State::kGreeting) {
      RETURN_IF_ERROR(Admit(*message));
    } else {
      Deliver(*std::move(message));
    }
  }
  return false;
}

absl::Status DirectConnection::Admit(const codec::Received& token) {
  for (const Piece piece : token.pieces) {
    token_.append(reinterpret_cast<const char*>(piece.data()), piece.size());
  }
  RETURN_IF_ERROR(context_.authenticator.Authorize({.token = token_}));
  const auto watched = WatchedSocket::Create(socket_.descriptor());
  if (!watched || !socket_.flushed()) return absl::CancelledError();
  state_ = State::kOpen;
  visit_.emplace(shared_.connections, watched->peer(), Caller::kRouter,
                 token_.size(), shared_.nudge);
  visit_->StartReading();
  responder_ = RespondToExchange(context_, *this, kDirectName);
  return absl::OkStatus();
}

void DirectConnection::Deliver(codec::Received message) {
  StopReading(message.size());
  responder_->OnMessage(std::make_unique<Inbound>(
      std::move(message), Inbound::RequestLimit(context_.options),
      context_.messages));
}

// Two responses at most: Tick() starts one, and OnWritten() the next.
void DirectConnection::Send() {
  if (!writing_) responder_->Tick();
  if (state_ != State::kOpen || !writing_ || !socket_.flushed()) return;
  writing_ = false;
  progressed_ = true;
  responder_->OnWritten();
}

bool DirectConnection::Linger() {
  if (state_ == State::kClosed) return false;
  if (socket_.Flush() && state_ == State::kFinishing) {
    state_ = State::kLingering;
    progressed_ = true;
    socket_.WriteEnd(last_status_);
    socket_.Flush();
  }
  // A peer that is slow to close must not hold its calls' slots and memory.
  if (state_ == State::kLingering && !offloaded_) {
    responder_.reset();
    visit_.reset();
  }
  for (int reads = 0; reads < kTurnReads; ++reads) {
    if (!socket_.Discard().ok()) Close();
    if (!socket_.readable()) return false;
  }
  return true;
}

void DirectConnection::Tick(Clock::time_point now) {
  // A router pings four times a second, and each ping is answered. So a stream
  // on which no write has ended for this long is stuck, or is moving one large
  // message slowly.
  if (std::exchange(progressed_, false) || offloaded_) last_progress_ = now;
  const bool is_moving =
      visit_ && (visit_->IsTakingReplies(now) ||
                 (reading_ && !writing_ && visit_->IsSendingRequests(now)));
  if (!is_moving && now > last_progress_ + shared_.connections.patience()) {
    return Close();
  }
  if (state_ != State::kOpen) return;
  if (const absl::Status refusal = visit_->refusal(); !refusal.ok()) {
    Fail(refusal);
  } else if (now >= next_authorization_) {
    next_authorization_ = now + kAuthorizationInterval;
    const absl::Status status =
        context_.authenticator.Authorize({.token = token_});
    if (!status.ok()) Fail(status);
  }
}

void DirectConnection::Read() {
  ROWCALL_ASSERT(!reading_ && state_ == State::kOpen);
  reading_ = true;
  visit_->StartReading();
}

void DirectConnection::StopReading(int64_t bytes) {
  if (std::exchange(reading_, false) && visit_) visit_->FinishReading(bytes);
}

void DirectConnection::Write(codec::Message message) {
  ROWCALL_ASSERT(!writing() && state_ == State::kOpen);
  writing_ = true;
  socket_.Write(std::move(message));
  socket_.Flush();
}

void DirectConnection::Offload(WorkerPool& workers, std::function<void()> work,
                               std::function<void()> then) {
  ROWCALL_ASSERT(!offloaded_);
  offloaded_ = true;
  workers.Post([this, work = std::move(work), then = std::move(then)] {
    work();
    shared_.post(*this, [this, then] {
      offloaded_ = false;
      then();
    });
  });
}

void DirectConnection::Finish(const absl::Status& status) {
  ROWCALL_ASSERT(state_ <= State::kOpen);
  state_ = State::kFinishing;
  last_status_ = status;
  StopReading(0);
  unfilled_.Force(0);
  stop_.request_stop();
}

void DirectConnection::Fail(const absl::Status& error) {
  if (state_ > State::kOpen) return;
  if (IsOverload(error)) context_.observer.OnShed();
  responder_ ? responder_->OnError(error) : Finish(error);
}

void DirectConnection::Close() {
  Fail(absl::CancelledError());
  state_ = State::kClosed;
}

}  // namespace rowcall
