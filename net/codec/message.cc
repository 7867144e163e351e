#include "net/codec/message.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/message_lite.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/slice.h"

namespace rowcall::codec {
namespace {

using google::protobuf::io::CodedOutputStream;

// Fewer bytes than this are quicker to copy than to keep track of.
constexpr size_t kLeastBorrowed = 1024;

uint32_t LengthDelimitedTag(int number) { return number << 3 | 2; }

grpc::Slice Borrow(Piece bytes, std::shared_ptr<const void> owner) {
  // Any of gRPC's threads may end the loan. The flag shows ThreadSanitizer,
  // which cannot see into gRPC, that this comes after it was made.
  struct Loan {
    std::shared_ptr<const void> owner;
    std::atomic<bool> made = false;
  };
  auto* loan = new Loan{std::move(owner)};
  loan->made.store(true, std::memory_order_release);
  const auto end = [](void* held) {
    static_cast<Loan*>(held)->made.load(std::memory_order_acquire);
    delete static_cast<Loan*>(held);
  };
  return {const_cast<std::byte*>(bytes.data()), bytes.size(), end, loan};
}

}  // namespace

void Message::Append(const google::protobuf::MessageLite& fields) {
  // It fails only above 2 GiB, which the limits on requests rule out.
  static_cast<void>(fields.AppendToString(&copied_));
}

void Message::AppendPrefix(int number, size_t size) {
  AppendVarint(LengthDelimitedTag(number));
  AppendVarint(size);
}

size_t Message::PrefixSize(int number, size_t size) {
  return CodedOutputStream::VarintSize32(LengthDelimitedTag(number)) +
         CodedOutputStream::VarintSize64(size);
}

void Message::Append(Piece bytes, std::shared_ptr<const void> owner) {
  if (bytes.size() < kLeastBorrowed) return AppendCopy(bytes);
  borrowed_.push_back({copied_.size(), bytes, std::move(owner)});
  borrowed_bytes_ += bytes.size();
}

void Message::Reserve(size_t bytes) {
  if (copied_.empty() && bytes >= kSendOffset) start_ = kSendOffset;
  const size_t size = std::max(copied_.size(), start_);
  copied_.reserve(size + bytes);
  copied_.resize(size);
}

grpc::ByteBuffer Message::Release() && {
  const auto owner = std::make_shared<const std::string>(std::move(copied_));
  const Piece copied = std::as_bytes(std::span(*owner));
  std::vector<grpc::Slice> slices;
  slices.reserve(2 * borrowed_.size() + 1);
  size_t done = start_;
  const auto copied_up_to = [&](size_t end) {
    if (end > done)
      slices.push_back(Borrow(copied.subspan(done, end - done), owner));
    done = end;
  };
  for (Borrowed& field : borrowed_) {
    copied_up_to(field.offset);
    slices.push_back(Borrow(field.bytes, std::move(field.owner)));
  }
  copied_up_to(copied.size());
  return {slices.data(), slices.size()};
}

size_t Received::size() const {
  size_t size = 0;
  for (const Piece piece : pieces) size += piece.size();
  return size;
}

Received Received::From(grpc::ByteBuffer& buffer) {
  auto slices = std::make_shared<std::vector<grpc::Slice>>();
  Received received;
  if (buffer.Dump(slices.get()).ok()) {
    received.pieces.reserve(slices->size());
    for (const grpc::Slice& slice : *slices) {
      received.pieces.push_back(
          std::as_bytes(std::span(slice.begin(), slice.size())));
    }
  }
  buffer.Clear();
  received.owners.push_back(std::move(slices));
  return received;
}

}  // namespace rowcall::codec
