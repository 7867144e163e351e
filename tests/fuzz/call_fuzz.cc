// Any bytes as a Call. Where protobuf reads them, the hand-written codec must
// read the same, and write it back as protobuf does.

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>

#include "net/codec/call_codec.h"
#include "rowcall/v1/shard.pb.h"
#include "tests/fuzz/mutate_message.h"
#include "tests/fuzz/small_cluster.h"
#include "tests/unit/codec/encoded_call.h"

namespace rowcall {
namespace {

bool CutToSizes(std::string& keys, const auto& sizes) {
  const size_t text = std::accumulate(sizes.begin(), sizes.end(), size_t{0});
  if (text > keys.size()) return false;
  keys.resize(text);
  return true;
}

// Removes what has no meaning. Returns whether a shard can decode the rest.
bool Normalize(v1::Call& call) {
  call.DiscardUnknownFields();
  for (v1::ShardQuery& query : *call.mutable_queries()) {
    if (query.operation() < v1::OPERATION_TOP_DOT) {
      query.clear_k();
      query.clear_excluded_ids();
      query.clear_excluded_key_sizes();
      query.clear_excluded_lengths();
    }
    if (!CutToSizes(*query.mutable_keys(), query.key_sizes()) ||
        !CutToSizes(*query.mutable_excluded_keys(),
                    query.excluded_key_sizes()) ||
        query.operation() == v1::OPERATION_UNSPECIFIED ||
        !v1::Operation_IsValid(query.operation())) {
      return false;
    }
    if (query.max_norm() > 0) continue;
    query.clear_max_norm();
    query.clear_norm_type();
  }
  return true;
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size,
                                          size_t max_size, unsigned seed) {
  return MutateMessage<v1::Call>(data, size, max_size, seed);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  MemoryBudget budget;
  MemoryAccount account(budget);
  Reservation memory(account);
  codec::DecodedCall decoded;
  const absl::Status status =
      decoded.Decode(std::as_bytes(std::span(data, size)), memory);

  v1::Call expected;
  if (!expected.ParseFromArray(data, size)) return 0;
  Require(status.ok() == Normalize(expected),
          "only a faulty call is refused: " + status.ToString());
  if (!status.ok()) return 0;
  v1::Call written;
  Require(written.ParseFromString(
              EncodedCall(decoded.heading(), decoded.queries())) &&
              written.SerializeAsString() == expected.SerializeAsString(),
          "a call comes through unchanged");
  return 0;
}

}  // namespace rowcall
