#ifndef ROWCALL_SERVER_SERVICES_INBOUND_H_
#define ROWCALL_SERVER_SERVICES_INBOUND_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "core/base/memory_budget.h"
#include "core/base/piece_reader.h"
#include "grpcpp/support/byte_buffer.h"
#include "net/codec/fields.h"
#include "net/codec/message.h"
#include "server/options.h"

namespace google::protobuf {
class Message;
}

namespace rowcall {

// A message as a caller sent it, perhaps compressed. Every service opens its
// messages through this class, which reserves the memory for each step before
// taking it. For one thread at a time.
class Inbound {
 public:
  // The most bytes that a message may have, compressed or not.
  struct Limit {
    int64_t bytes;
    const char* source;  // Ends the error's message.
  };

  static Limit RequestLimit(const ServerOptions& options) {
    return {options.max_request_bytes,
            "(--max-request-bytes); split the request"};
  }

  // Empties `buffer`. `account` holds the bytes until it is parsed or
  // destroyed.
  Inbound(grpc::ByteBuffer& buffer, Limit limit, MemoryAccount& account);
  // For the direct transport. Each piece must have an owner of its own.
  Inbound(codec::Received blocks, Limit limit, MemoryAccount& account);

  // Has `memory` hold them instead, if it can. It must outlive this object.
  absl::Status MoveTo(Reservation& memory);

  bool compressed() const { return compressed_; }
  // Once inflated. Takes no longer than inflating `bytes` does.
  bool IsLargerThan(int64_t bytes) const;

  // Gives the encoding in one piece, which lasts as long as this object.
  absl::StatusOr<Piece> Open();

  // Sees a footprint before anything is parsed, and may refuse it.
  using Check = std::function<absl::Status(const codec::Footprint&)>;

  // Opens and parses it, and adds the parsed message to `memory`.
  absl::Status Parse(google::protobuf::Message& message, Reservation& memory,
                     const Check& check = nullptr);

 private:
  absl::StatusOr<Piece> OpenCompressed();
  absl::Status TooLarge() const;
  absl::Status Hold(int64_t bytes);

  // It came as one of these two.
  grpc::ByteBuffer buffer_;
  codec::Received blocks_;
  const int64_t arrived_;
  const bool compressed_;
  const Limit limit_;
  Reservation own_memory_;
  Reservation* memory_ = &own_memory_;
  int64_t held_ = arrived_;  // Its part of `memory_`.
  std::unique_ptr<std::byte[]> opened_;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_SERVICES_INBOUND_H_
