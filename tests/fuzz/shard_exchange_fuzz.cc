// Any bytes as a message to ShardService. The chunks that answer each call must
// add up to what running that call in one piece gives.

#include <grpcpp/support/byte_buffer.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "server/shard/call_queue.h"
#include "tests/fuzz/answer_call.h"
#include "tests/fuzz/mutate_message.h"
#include "tests/fuzz/require_measured.h"
#include "tests/fuzz/small_cluster.h"

namespace rowcall {
namespace {

constexpr Limits kLimits = {.max_ids = 200, .max_reply_bytes = 600'000};

class NoObserver : public ServiceObserver {
  void OnLookup(const Request&, const absl::StatusOr<Reply>&,
                std::chrono::nanoseconds) override {}
  void OnShardCall(absl::StatusCode, std::chrono::nanoseconds) override {}
  void OnShardQuery(const ModelInfo&, const TableInfo&, int64_t,
                    int64_t) override {}
  void OnRouterStreams(std::string_view, int) override {}
  void OnShed() override {}
};

// What a call's chunks say together.
struct Outcome {
  bool failed = false;
  std::vector<std::byte> bytes;
  std::map<size_t, std::vector<uint32_t>> missing;

  void Append(Piece piece) {
    bytes.insert(bytes.end(), piece.begin(), piece.end());
  }
  bool operator==(const Outcome&) const = default;
};

Outcome InOnePiece(const v1::Call& call, const Snapshot& snapshot) {
  const auto answer = AnswerCall(call.SerializeAsString(), snapshot, kLimits);
  if (!answer.ok()) return {.failed = true};
  Outcome outcome;
  for (size_t i = 0; i < answer->pieces.size(); ++i) {
    outcome.Append(answer->pieces[i]);
    if (!answer->missing[i].empty()) outcome.missing[i] = answer->missing[i];
  }
  Require(std::cmp_less_equal(outcome.bytes.size(), kLimits.max_reply_bytes),
          "an answer is within the limit");
  return outcome;
}

std::map<uint64_t, Outcome> Drain(CallQueue& queue) {
  std::map<uint64_t, Outcome> outcomes;
  while (!queue.empty()) {
    v1::ResponseHeader header;
    grpc::ByteBuffer buffer = queue.Respond(header).value().Release();
    queue.OnSent();
    const auto received = codec::Received::From(buffer);
    auto payload = codec::DecodeResponse(received.pieces, header);
    Require(payload.ok(), "a router can read the response");
    for (const v1::Chunk& chunk : header.chunks()) {
      Outcome& outcome = outcomes[chunk.id()];
      payload->Visit(chunk.size(), [&](Piece piece) { outcome.Append(piece); });
      for (const v1::MissingKeys& keys : chunk.missing()) {
        outcome.missing[keys.query()].assign(keys.positions().begin(),
                                             keys.positions().end());
      }
      if (chunk.code() != 0) outcome = {.failed = true};
    }
  }
  return outcomes;
}

// A fuzzer would never guess the content id, so calls that name no model get
// a valid heading. Their ids are even, and those of all others odd.
// Returns what the former must come to.
std::map<uint64_t, Outcome> MakeValid(v1::ExchangeRequest& request,
                                      const Snapshot& snapshot) {
  std::map<uint64_t, Outcome> expected;
  for (v1::Call& call : *request.mutable_calls()) {
    call.set_id(call.id() | 1);
    if (!call.model().empty()) continue;
    call.set_id(2 * expected.size());
    call.set_timeout_micros(~uint64_t{0});
    call.set_model(snapshot.model->name);
    call.set_version(snapshot.model->version);
    call.set_content_id(snapshot.model->content_id);
    expected[call.id()] = InOnePiece(call, snapshot);
  }
  for (const uint64_t id : request.cancelled()) expected.erase(id);
  return expected;
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size,
                                          size_t max_size, unsigned seed) {
  return MutateMessage<v1::ExchangeRequest>(data, size, max_size, seed);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr Placement kPlacement = {{.shards = 2, .mirror_below = 60}, 0};
  static const auto snapshot = SmallCluster(kPlacement.layout).front();
  Catalog catalog(kPlacement);
  catalog.Publish({.snapshots = {snapshot}});
  MemoryBudget budget;
  MemoryAccount messages(budget);
  Admission admission(budget, /*max_calls=*/8, /*max_bytes=*/1 << 30);
  NoObserver observer;
  CallQueue queue(
      {catalog, kLimits, kUnbounded, admission, messages, observer});
  // Whatever the bytes are, reading them is safe and gives its memory back.
  queue.Read(std::as_bytes(std::span(data, size))).IgnoreError();
  Require(budget.used() == 0, "a dropped batch holds no memory");

  v1::ExchangeRequest request;
  if (!request.ParseFromArray(data, size) || request.calls_size() > 8) return 0;
  RequireMeasured(request, data, size);
  const std::map<uint64_t, Outcome> expected = MakeValid(request, *snapshot);
  const std::string encoded = request.SerializeAsString();
  auto batch = queue.Read(std::as_bytes(std::span(encoded)));
  Require(batch.ok(), "a request that parses can be read");
  queue.Add(*std::move(batch));
  const std::map<uint64_t, Outcome> outcomes = Drain(queue);
  for (const auto& [id, outcome] : expected) {
    Require(outcomes.contains(id) && outcomes.at(id) == outcome,
            "chunks add up to the answer");
  }
  Require(budget.used() == 0, "answered calls hold no memory");
  return 0;
}

}  // namespace rowcall
