#ifndef ROWCALL_CLIENT_WIRE_COUNT_FIELDS_H_
#define ROWCALL_CLIENT_WIRE_COUNT_FIELDS_H_

#include <cstdint>
#include <initializer_list>

namespace grpc {
class ByteBuffer;
}

namespace rowcall::wire {

struct FieldCounts {
  int64_t outer = 0;
  int64_t inner = 0;
};

// How many messages field `outer` of an encoded message holds, and how many
// strings or messages their `inner` fields do. Parsed, each takes up to a few
// hundred times its encoded size, so limits must be checked on these counts.
// Counting stops where the encoding is malformed. `buffer` keeps its bytes.
FieldCounts CountFields(grpc::ByteBuffer& buffer, int outer,
                        std::initializer_list<int> inner);

}  // namespace rowcall::wire

#endif  // ROWCALL_CLIENT_WIRE_COUNT_FIELDS_H_
