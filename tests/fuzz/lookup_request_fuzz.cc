// Any bytes as a request to EmbeddingService. Whatever decodes is looked up
// embedded and in clusters, which must all agree.

#include <grpcpp/support/byte_buffer.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "core/engine/local_engine.h"
#include "net/codec/lookup_server_codec.h"
#include "server/services/inbound.h"
#include "tests/fuzz/answer_call.h"
#include "tests/fuzz/mutate_message.h"
#include "tests/fuzz/require_measured.h"
#include "tests/fuzz/small_cluster.h"
#include "tests/unit/codec/encoded_call.h"

namespace rowcall {
namespace {

// Low enough for a fuzzer to reach.
constexpr Limits kSmallLimits = {.max_ids = 200, .max_reply_bytes = 16 << 10};

struct Cluster {
  Layout layout;
  std::vector<std::shared_ptr<const Snapshot>> shards = SmallCluster(layout);

  // As a server does it: its own shard directly, the others by messages.
  absl::StatusOr<Reply> Lookup(const Request& request, int down = -1) const {
    ASSIGN_OR_RETURN(Plan plan, Plan::Create(request, *shards[0]->model,
                                             {.layout = layout,
                                              .limits = kSmallLimits,
                                              .remote = true}));
    for (ShardCall& call : plan.calls()) {
      if (call.shard == down) {
        call.status = Unavailable("shard {} is down", down);
        continue;
      }
      if (call.shard == 0) {
        plan.AnswerLocally(call, *shards[0]);
        continue;
      }
      auto answer =
          AnswerCall(EncodedCall({}, call.queries), *shards[call.shard], {});
      Require(answer.ok(), "a shard answers what a router asks: " +
                               answer.status().ToString());
      call.answer = *std::move(answer);
    }
    return plan.Merge();
  }
};

// Whether the order of a sum cannot make much difference to it.
bool SumsAreTame(const Query& query) {
  return std::ranges::all_of(
      query.weights.value_or(std::span<const float>()),
      [](float weight) { return weight >= 0.25F && weight <= 4; });
}

std::vector<double> Widen(const Tensor& values) {
  std::vector<double> wide(values.size());
  const RowAddress all = values.data();
  const RowFormat format = {.dtype = values.dtype(), .width = wide.size()};
  kernels::Convert({{&all, 1}, RowSlice::Whole(format)}, DType::kFloat64,
                   reinterpret_cast<std::byte*>(wide.data()));
  return wide;
}

void RequireSame(const Query& query, const Result& a, const Result& b) {
  Require(a.values.dtype() == b.values.dtype() &&
              a.values.shape() == b.values.shape() && a.missing == b.missing,
          "every layout gives the same type, shape and missing ids");
  Require(a.lengths == b.lengths && a.ids == b.ids && a.keys == b.keys,
          "every layout finds the same best rows");
  if (std::ranges::equal(a.values.bytes(), b.values.bytes())) return;
  Require(query.combiner != Combiner::kNone && query.combiner != Combiner::kMax,
          "only sums depend on the layout");
  if (!SumsAreTame(query)) return;
  Require(std::ranges::equal(Widen(a.values), Widen(b.values),
                             [](double x, double y) {
                               return std::abs(x - y) <=
                                      0.01 * (1 + std::abs(x));
                             }),
          "sums agree within rounding");
}

void RequireEncodes(const Reply& reply, bool readable) {
  MemoryBudget budget;
  MemoryAccount account(budget);
  Reservation memory(account);
  auto message = codec::Encode(reply, readable, kSmallLimits, memory);
  if (!message.ok()) return Require(readable, "a reply within limits encodes");
  grpc::ByteBuffer buffer = std::move(*message).Release();
  grpc::Slice bytes;
  v1::LookupResponse response;
  Require(buffer.DumpToSingleSlice(&bytes).ok() &&
              response.ParseFromArray(bytes.begin(), bytes.size()) &&
              std::cmp_equal(response.results_size(), reply.results.size()),
          "a stock client can parse the reply");
}

// Opens the bytes both as they are and as a compressed message, which they
// mostly are not.
bool ParseAsAServerDoes(const uint8_t* data, size_t size,
                        v1::LookupRequest& message) {
  MemoryBudget budget;
  MemoryAccount account(budget);
  const auto parse = [&](grpc_compression_algorithm compression) {
    grpc_slice slice = grpc_slice_from_copied_buffer(
        reinterpret_cast<const char*>(data), size);
    grpc::ByteBuffer buffer;
    *reinterpret_cast<grpc_byte_buffer**>(&buffer) =
        grpc_raw_compressed_byte_buffer_create(&slice, 1, compression);
    grpc_slice_unref(slice);
    Reservation memory(account);
    return Inbound(buffer, {1 << 20, "of this fuzzer"}, account)
        .Parse(message, memory)
        .ok();
  };
  parse(GRPC_COMPRESS_GZIP);
  const bool parsed = parse(GRPC_COMPRESS_NONE);
  Require(budget.used() == 0, "a dropped message holds no memory");
  Require(parsed == v1::LookupRequest().ParseFromArray(data, size),
          "a short message is refused only if it is malformed");
  return parsed;
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size,
                                          size_t max_size, unsigned seed) {
  return MutateMessage<v1::LookupRequest>(data, size, max_size, seed);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto engine = MakeEngine(SmallCluster({}), kSmallLimits);
  static const Cluster clusters[] = {{{3, Strategy::kMod, 0}},
                                     {{2, Strategy::kDiv, 60}}};

  v1::LookupRequest message;
  if (!ParseAsAServerDoes(data, size, message)) return 0;
  RequireMeasured(message, data, size);
  const auto decoded = codec::Decode(message);
  if (!decoded.ok()) return 0;
  const Request& request = decoded->request;
  const auto expected = engine->Lookup(request);
  if (expected.ok()) RequireEncodes(*expected, message.readable());
  // The clusters here have no versions to choose from.
  if (!request.model.empty() || request.version != 0 ||
      request.min_version != 0) {
    return 0;
  }

  for (const Cluster& cluster : clusters) {
    const auto reply = cluster.Lookup(request);
    Require(reply.status() == expected.status(),
            "every layout gives the same error: " + reply.status().ToString() +
                " and " + expected.status().ToString());
    if (!reply.ok()) continue;
    for (size_t i = 0; i < request.queries.size(); ++i) {
      RequireSame(request.queries[i], expected->results[i], reply->results[i]);
    }
    const auto partial = cluster.Lookup(request, /*down=*/1);
    if (partial.ok() && !partial->failed_shards.empty()) {
      Require(request.allow_partial, "partial results are asked for");
      RequireEncodes(*partial, message.readable());
    }
  }
  return 0;
}

}  // namespace rowcall
