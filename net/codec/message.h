#ifndef ROWCALL_NET_CODEC_MESSAGE_H_
#define ROWCALL_NET_CODEC_MESSAGE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/base/piece_reader.h"

namespace google::protobuf {
class MessageLite;
}
namespace grpc {
class ByteBuffer;
}

namespace rowcall::codec {

// How far into their allocation to put bytes that will be sent. Linux copies
// them into fresh pages, behind a few bytes of framing. On AMD's Zen 3 that is
// over ten times slower if it moves them 1 to 31 bytes further into a page.
inline constexpr size_t kSendOffset = 1024;

// A protobuf encoding whose large fields stay where they are, so that rows go
// from the buffer that they were gathered into straight to the socket.
class Message {
 public:
  // Appends the fields of `fields`.
  void Append(const google::protobuf::MessageLite& fields);

  // Starts the length-delimited field `number`; its `size` bytes must follow.
  void AppendPrefix(int number, size_t size);
  static size_t PrefixSize(int number, size_t size);

  // Appends `bytes`, which `owner` keeps alive.
  void Append(Piece bytes, std::shared_ptr<const void> owner);

  void AppendCopy(Piece bytes) {
    copied_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  void AppendVarint(uint64_t value) {
    for (; value >= 0x80; value >>= 7)
      copied_.push_back(static_cast<char>(value | 0x80));
    copied_.push_back(static_cast<char>(value));
  }

  // Makes room to copy that many more bytes.
  void Reserve(size_t bytes);

  size_t size() const { return copied_.size() - start_ + borrowed_bytes_; }

  // Passes the pieces to `visit` in order. Some may be empty.
  template <typename Visitor>
  void Visit(Visitor visit) const {
    const Piece copied = std::as_bytes(std::span(copied_));
    size_t done = start_;
    for (const Borrowed& field : borrowed_) {
      visit(copied.subspan(done, field.offset - done));
      visit(field.bytes);
      done = field.offset;
    }
    visit(copied.subspan(done));
  }

  // Hands the bytes over to gRPC.
  grpc::ByteBuffer Release() &&;

 private:
  struct Borrowed {
    size_t offset;  // Where in `copied_` it belongs.
    Piece bytes;
    std::shared_ptr<const void> owner;
  };

  std::string copied_;
  size_t start_ = 0;  // The bytes of `copied_` before this are not sent.
  absl::InlinedVector<Borrowed, 1> borrowed_;
  size_t borrowed_bytes_ = 0;
};

// A message as it arrived.
struct Received {
  absl::InlinedVector<Piece, 2> pieces;
  absl::InlinedVector<std::shared_ptr<const void>, 1> owners;

  size_t size() const;

  // Empties `buffer`.
  static Received From(grpc::ByteBuffer& buffer);
};

}  // namespace rowcall::codec

#endif  // ROWCALL_NET_CODEC_MESSAGE_H_
