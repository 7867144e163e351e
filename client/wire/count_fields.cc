#include "client/wire/count_fields.h"

#include <algorithm>

#include "google/protobuf/io/coded_stream.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/proto_buffer_reader.h"

namespace rowcall::wire {
namespace {

using google::protobuf::io::CodedInputStream;

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kSized = 2, kFixed32 = 5 };

// Reads to the end of a message. `visit(number, size)` must move past each
// length-delimited field, and say whether it could.
template <typename Visitor>
bool Walk(CodedInputStream& input, Visitor visit) {
  bool ok = true;
  for (uint32_t tag = 0; ok && (tag = input.ReadTag()) != 0;) {
    uint64_t value = 0;
    int size = 0;
    switch (tag & 7) {
      case kVarint:
        ok = input.ReadVarint64(&value);
        break;
      case kFixed64:
        ok = input.Skip(8);
        break;
      case kSized:
        ok = input.ReadVarintSizeAsInt(&size) &&
             visit(static_cast<int>(tag >> 3), size);
        break;
      case kFixed32:
        ok = input.Skip(4);
        break;
      default:  // A group's brackets have no value.
        break;
    }
  }
  return ok;
}

}  // namespace

FieldCounts CountFields(grpc::ByteBuffer& buffer, int outer,
                        std::initializer_list<int> inner) {
  FieldCounts counts;
  grpc::ProtoBufferReader reader(&buffer);
  CodedInputStream input(&reader);
  Walk(input, [&](int number, int size) {
    if (number != outer) return input.Skip(size);
    ++counts.outer;
    const CodedInputStream::Limit limit = input.PushLimit(size);
    const bool ok = Walk(input, [&](int inner_number, int inner_size) {
      counts.inner += std::ranges::count(inner, inner_number);
      return input.Skip(inner_size);
    });
    input.PopLimit(limit);
    return ok;
  });
  return counts;
}

}  // namespace rowcall::wire
