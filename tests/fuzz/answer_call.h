#ifndef ROWCALL_TESTS_FUZZ_ANSWER_CALL_H_
#define ROWCALL_TESTS_FUZZ_ANSWER_CALL_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "client/wire/shard_codec.h"
#include "core/base/status.h"
#include "core/lookup/execution.h"
#include "core/lookup/plan.h"
#include "core/lookup/shard_query.h"

namespace rowcall {

// Decodes, checks and runs a call in one piece. Each query's answer has an
// allocation of its own, so that ASan sees any overrun.
inline absl::StatusOr<Answer> AnswerCall(const v1::Call& message,
                                         const Snapshot& snapshot,
                                         const Limits& limits) {
  ASSIGN_OR_RETURN(const wire::DecodedCall call, wire::Decode(message));
  RETURN_IF_ERROR(CheckShardQueries(call.queries, *snapshot.model, limits));
  Answer answer;
  for (const ShardQuery& query : call.queries) {
    Execution execution(query);
    const auto bytes = std::make_shared<std::vector<std::byte>>(
        execution.Next(snapshot.model->tables[query.table], SIZE_MAX).bytes);
    RETURN_IF_ERROR(
        execution.Run(snapshot, bytes->data(), answer.missing.emplace_back()));
    answer.pieces.emplace_back(*bytes);
    answer.owners.push_back(bytes);
  }
  return answer;
}

}  // namespace rowcall

#endif  // ROWCALL_TESTS_FUZZ_ANSWER_CALL_H_
