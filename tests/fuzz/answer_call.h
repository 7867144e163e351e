#ifndef ROWCALL_TESTS_FUZZ_ANSWER_CALL_H_
#define ROWCALL_TESTS_FUZZ_ANSWER_CALL_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/execute/execution.h"
#include "core/execute/shard_query.h"
#include "core/lookup/plan.h"
#include "net/codec/call_codec.h"

namespace rowcall {

// Decodes, checks and runs a call in as few stretches as can be. Each query's
// answer has an allocation of its own, so that ASan sees any overrun.
inline absl::StatusOr<Answer> AnswerCall(std::string_view message,
                                         const Snapshot& snapshot,
                                         const Limits& limits) {
  MemoryBudget budget;
  MemoryAccount account(budget);
  Reservation memory(account);
  codec::DecodedCall call;
  RETURN_IF_ERROR(call.Decode(std::as_bytes(std::span(message)), memory));
  RETURN_IF_ERROR(CheckShardQueries(call.queries(), *snapshot.model, limits));
  std::shared_ptr<Scans> scans;
  if (std::ranges::any_of(call.queries(), &ShardQuery::ranks)) {
    scans = Scans::Create(call.queries(), *snapshot.model);
    scans->Start(snapshot, {}, nullptr);
    RETURN_IF_ERROR(scans->Outcome());
  }
  Answer answer;
  for (const ShardQuery& query : call.queries()) {
    const TableInfo& table = snapshot.model->tables[query.table];
    const auto bytes =
        std::make_shared<std::vector<std::byte>>(AnswerBytes(table, query));
    std::vector<uint32_t>& missing = answer.missing.emplace_back();
    const Found* found = scans ? scans->found(answer.pieces.size()) : nullptr;
    answer.key_text.push_back(found ? found->key_text : "");
    std::byte* out = bytes->data();
    for (Execution execution(query, found); !execution.done();) {
      const Stretch stretch = execution.Next(table, {SIZE_MAX, SIZE_MAX});
      RETURN_IF_ERROR(stretch.Run(snapshot, {}, out, missing));
      out += stretch.extent().bytes;
    }
    answer.Add(*bytes);
    answer.owners.push_back(bytes);
  }
  return answer;
}

}  // namespace rowcall

#endif  // ROWCALL_TESTS_FUZZ_ANSWER_CALL_H_
