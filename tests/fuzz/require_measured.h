#ifndef ROWCALL_TESTS_FUZZ_REQUIRE_MEASURED_H_
#define ROWCALL_TESTS_FUZZ_REQUIRE_MEASURED_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "google/protobuf/message.h"
#include "net/codec/fields.h"
#include "tests/fuzz/small_cluster.h"

namespace rowcall {

// For bytes that parse as a message of that type: Protobuf's own count of their
// memory is within what was foreseen.
inline void RequireMeasured(const google::protobuf::Message& type,
                            const uint8_t* data, size_t size) {
  const std::unique_ptr<google::protobuf::Message> message(type.New());
  const auto footprint = codec::Measure(std::as_bytes(std::span(data, size)),
                                        *type.GetDescriptor());
  Require(footprint && message->ParseFromArray(data, size) &&
              std::cmp_less_equal(message->SpaceUsedLong(), footprint->bytes),
          "a message takes no more memory than was measured");
}

}  // namespace rowcall

#endif  // ROWCALL_TESTS_FUZZ_REQUIRE_MEASURED_H_
