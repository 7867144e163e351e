#include "net/transport/framed_socket.h"

#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <system_error>
#include <utility>

#include "core/base/assert.h"
#include "core/base/status.h"
#include "net/codec/shard_codec.h"

namespace rowcall {
namespace {

static_assert(std::endian::native == std::endian::little);
constexpr size_t kLengthBytes = sizeof(uint32_t);
constexpr uint32_t kEndFlag = uint32_t{1} << 31;

// A little more than a shard's usual response.
constexpr size_t kBlockBytes = size_t{272} << 10;

// The buffers of one system call.
class Buffers {
 public:
  bool full() const { return count_ == list_.size(); }
  size_t bytes() const { return bytes_; }
  std::span<const iovec> list() const { return std::span(list_).first(count_); }

  // Ignores the piece if the list is full.
  void Add(Piece piece) {
    if (piece.empty() || full()) return;
    list_[count_++] = {const_cast<std::byte*>(piece.data()), piece.size()};
    bytes_ += piece.size();
  }

  // These return the number of bytes moved, or -1 with `errno` set.
  ssize_t Receive(int socket) {
    if (count_ == 1) return recv(socket, list_[0].iov_base, bytes_, 0);
    msghdr header{.msg_iov = list_.data(), .msg_iovlen = count_};
    return recvmsg(socket, &header, 0);
  }
  ssize_t Send(int socket) {
    const msghdr header{.msg_iov = list_.data(), .msg_iovlen = count_};
    return sendmsg(socket, &header, MSG_NOSIGNAL);
  }

 private:
  std::array<iovec, 256> list_;
  size_t count_ = 0;
  size_t bytes_ = 0;
};

absl::Status EndOfStream(const codec::Received& message) {
  v1::Chunk chunk;
  const Piece bytes = message.pieces.empty() ? Piece() : message.pieces[0];
  if (message.pieces.size() > 1 ||
      !chunk.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    return Internal("it sent a malformed status");
  }
  return chunk.code() == 0 ? Unavailable("it has shut down")
                           : codec::DecodeError(chunk);
}

}  // namespace

FramedSocket::FramedSocket(Descriptor socket, Epoll& epoll)
    : socket_(std::move(socket)), epoll_(epoll) {}

void FramedSocket::Notice(uint32_t events) {
  hung_up_ |= (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
  readable_ |= hung_up_ || (events & EPOLLIN) != 0;
  writable_ |= hung_up_ || (events & EPOLLOUT) != 0;
}

absl::Status FramedSocket::Receive(std::span<const Room> rooms) {
  const size_t wanted = size_.value_or(0) - arrived_;
  ROWCALL_ASSERT(size_ ? wanted > 0 && staged_.empty()
                       : staged_.size() < kPreface.size());
  Buffers buffers;
  for (const Room room : rooms) {
    buffers.Add(room.first(std::min(room.size(), wanted - buffers.bytes())));
  }
  const bool into_block = wanted > 0 && buffers.bytes() == 0;
  if (into_block) {
    if (room_.empty()) AddBlock();
    buffers.Add(room_.first(std::min(room_.size(), wanted)));
  }
  // The same read fetches the start of what follows.
  std::memmove(staging_.data(), staged_.data(), staged_.size());
  staged_ = std::span(staging_).first(staged_.size());
  if (buffers.bytes() == wanted) {
    buffers.Add(std::span(staging_).subspan(staged_.size()));
  }

  const ssize_t count = buffers.Receive(socket_.get());
  if (count <= 0) {
    const int error = count < 0 ? errno : 0;
    readable_ = false;
    if (error == EAGAIN && write_error_ == 0) return absl::OkStatus();
    if (error == 0 && write_error_ == 0)
      return Unavailable("the connection was closed");
    return Unavailable("{}", std::system_category().message(
                                 write_error_ != 0 ? write_error_ : error));
  }
  // A short read has emptied the socket, but has not seen a hang-up.
  readable_ = hung_up_ || std::cmp_equal(count, buffers.bytes());

  size_t left = std::min<size_t>(count, wanted);
  staged_ = std::span(staging_).first(staged_.size() + count - left);
  if (into_block) room_ = room_.subspan(left);
  for (auto filled = buffers.list().begin(); left > 0; ++filled) {
    const size_t size = std::min(left, filled->iov_len);
    AddPiece({static_cast<const std::byte*>(filled->iov_base), size});
    left -= size;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<codec::Received>> FramedSocket::Next(
    size_t limit) {
  if (!greeted_) {
    const Piece preface = std::as_bytes(std::span(kPreface));
    const size_t known = std::min(staged_.size(), preface.size());
    if (!std::ranges::equal(staged_.first(known), preface.first(known))) {
      return absl::UnimplementedError("it does not speak the direct transport");
    }
    if (known < preface.size()) return std::nullopt;
    staged_ = staged_.subspan(known);
    greeted_ = true;
  }
  if (!size_ && staged_.size() >= kLengthBytes) {
    RETURN_IF_ERROR(StartMessage(limit));
  }
  if (size_ != arrived_) return std::nullopt;
  size_.reset();
  arrived_ = 0;
  room_ = {};
  if (is_end_) return EndOfStream(message_);
  return std::exchange(message_, {});
}

absl::Status FramedSocket::StartMessage(size_t limit) {
  uint32_t length = 0;
  std::memcpy(&length, staged_.data(), kLengthBytes);
  is_end_ = (length & kEndFlag) != 0;
  length &= ~kEndFlag;
  if (length > limit) {
    return ResourceExhausted(
        "a message of {} bytes is above the limit of {} bytes", length, limit);
  }
  size_ = length;
  staged_ = staged_.subspan(kLengthBytes);
  const size_t here = std::min<size_t>(length, staged_.size());
  if (here == 0) return absl::OkStatus();
  AddBlock();
  std::memcpy(room_.data(), staged_.data(), here);
  AddPiece(room_.first(here));
  room_ = room_.subspan(here);
  staged_ = staged_.subspan(here);
  return absl::OkStatus();
}

void FramedSocket::AddBlock() {
  const size_t size = std::min(kBlockBytes, size_.value_or(0) - arrived_);
  auto block = std::make_shared_for_overwrite<std::byte[]>(size);
  room_ = {block.get(), size};
  message_.owners.push_back(std::move(block));
}

void FramedSocket::AddPiece(Piece piece) {
  arrived_ += piece.size();
  auto& pieces = message_.pieces;
  if (!pieces.empty() && std::to_address(pieces.back().end()) == piece.data()) {
    pieces.back() = {pieces.back().data(), pieces.back().size() + piece.size()};
  } else {
    pieces.push_back(piece);
  }
}

Piece FramedSocket::head() const {
  return is_end_ || message_.pieces.empty() ? Piece() : message_.pieces[0];
}

absl::Status FramedSocket::Discard() {
  size_.reset();
  arrived_ = 0;
  message_ = {};
  room_ = {};
  staged_ = staged_.first(0);
  return Receive();
}

void FramedSocket::Write(codec::Message message) {
  Queue(std::move(message), 0);
}

void FramedSocket::WriteEnd(const absl::Status& status) {
  v1::Chunk chunk;
  codec::EncodeError(status, chunk);
  codec::Message message;
  message.Append(chunk);
  Queue(std::move(message), kEndFlag);
}

void FramedSocket::Queue(codec::Message message, uint32_t flags) {
  ROWCALL_ASSERT(flushed() && message.size() < kEndFlag);
  const uint32_t length = message.size() | flags;
  lead_.assign(reinterpret_cast<const char*>(&length), kLengthBytes);
  outgoing_ = std::move(message);
}

bool FramedSocket::Flush() {
  while (!flushed() && writable_ && write_error_ == 0) {
    Buffers buffers;
    size_t skip = sent_;
    const auto add = [&](Piece piece) {
      const size_t skipped = std::min(skip, piece.size());
      skip -= skipped;
      buffers.Add(piece.subspan(skipped));
    };
    add(std::as_bytes(std::span(lead_)));
    outgoing_.Visit(add);

    const ssize_t count = buffers.Send(socket_.get());
    if (count < 0 && errno != EAGAIN) {
      write_error_ = errno;
      readable_ = hung_up_ = true;
    }
    writable_ = std::cmp_equal(count, buffers.bytes());
    sent_ += std::max<ssize_t>(count, 0);
    if (sent_ == lead_.size() + outgoing_.size()) {
      lead_.clear();
      outgoing_ = {};
      sent_ = 0;
    }
  }
  return flushed();
}

}  // namespace rowcall
