#include "net/transport/direct_transport.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <limits>
#include <string>
#include <utility>

#include "core/base/status.h"

namespace rowcall {
namespace {

// After this many reads, the lane's other streams and timers have their turn.
constexpr int kMostReads = 4;

}  // namespace

absl::Status DirectStream::Connect(const Endpoint& endpoint) {
  ASSIGN_OR_RETURN(const HostPort parts, ParseAddress(endpoint.address));
  ASSIGN_OR_RETURN(const auto found,
                   FindAddresses(parts, Unavailable.code, AI_NUMERICHOST));
  Descriptor made(
      socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;
  if (made.get() < 0 ||
      setsockopt(made.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
      (connect(made.get(), found->ai_addr, found->ai_addrlen) != 0 &&
       errno != EINPROGRESS)) {
    return Unavailable("{}", std::system_category().message(errno));
  }
  socket_.emplace(std::move(made), epoll_);
  return epoll_.Watch(socket_->descriptor(), this);
}

bool DirectStream::Write(codec::Message message) {
  socket_->Write(std::move(message));
  owes_writable_ = !socket_->Flush();
  return !owes_writable_;
}

void DirectStream::Handle(uint32_t events) {
  if (listener_ == nullptr) return;
  socket_->Notice(events);
  Flush();
  if (const absl::Status status = Read(); !status.ok()) return Close(status);
  if (listener_ == nullptr) return;
  // Whatever else may listen at the address is not shown the token.
  if (socket_->greeted() && socket_->flushed() &&
      !std::exchange(sent_token_, true)) {
    const auto token = std::make_shared<std::string>(dialer_.Token());
    codec::Message message;
    message.Append(std::as_bytes(std::span(*token)), token);
    if (Write(std::move(message))) listener_->OnWritable();
  }
  if (socket_->readable()) epoll_.Repeat(socket_->descriptor(), this);
}

void DirectStream::Flush() {
  if (!socket_->Flush()) return;
  if (!connected_) connected_ = Clock::now();
  if (std::exchange(owes_writable_, false)) listener_->OnWritable();
}

// Once a message is whole it reads no more, so that the rows are merged while
// they are still in the cache.
absl::Status DirectStream::Read() {
  for (int reads = 0; listener_ != nullptr;) {
    ASSIGN_OR_RETURN(const std::optional<codec::Received> message,
                     socket_->Next(std::numeric_limits<size_t>::max()));
    if (message) {
      listener_->OnMessage(*message);
      reads = kMostReads;
      continue;
    }
    if (reads++ == kMostReads || !socket_->readable()) break;
    rooms_.clear();
    if (const Piece head = socket_->head(); !head.empty()) {
      listener_->FindRooms(head, socket_->arrived(), rooms_);
    }
    RETURN_IF_ERROR(socket_->Receive(rooms_));
  }
  return absl::OkStatus();
}

void DirectStream::Close(const absl::Status& why) {
  Listener* listener = std::exchange(listener_, nullptr);
  if (!connected_) {
    listener->OnClosed(Unavailable("cannot connect: {}", Message(why)));
  } else {
    listener->OnClosed(
        socket_->greeted() ? why : absl::UnimplementedError(why.message()));
  }
}

DirectTransport::DirectTransport(Dialer dialer, Epoll epoll)
    : dialer_(std::move(dialer)), epoll_(std::move(epoll)) {}

DirectStream* DirectTransport::Open(const Endpoint& endpoint,
                                    Stream::Listener& listener) {
  DirectStream& stream = streams_.emplace_back(dialer_, epoll_, listener);
  stream.failure_ = stream.Connect(endpoint);
  return &stream;
}

bool DirectTransport::Wait(Clock::duration patience) {
  events_ = epoll_.Wait(patience);
  return !events_.empty();
}

void DirectTransport::Dispatch() {
  for (const epoll_event& event : events_) {
    if (event.data.ptr == nullptr) continue;
    static_cast<DirectStream*>(event.data.ptr)->Handle(event.events);
  }
}

void DirectTransport::Tick(Clock::time_point /*now*/) {
  for (DirectStream& stream : streams_) {
    if (stream.listener_ != nullptr && !stream.failure_.ok()) {
      stream.Close(stream.failure_);
    }
  }
  streams_.remove_if(
      [](const DirectStream& stream) { return stream.listener_ == nullptr; });
}

}  // namespace rowcall
