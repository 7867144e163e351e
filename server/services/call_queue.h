#ifndef ROWCALL_SERVER_SERVICES_CALL_QUEUE_H_
#define ROWCALL_SERVER_SERVICES_CALL_QUEUE_H_

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "client/wire/message.h"
#include "client/wire/shard_codec.h"
#include "core/base/clock.h"
#include "core/lookup/execution.h"
#include "core/table/catalog.h"
#include "rowcall/description.h"
#include "rowcall/v1/shard.pb.h"
#include "server/frontend.h"
#include "server/services/admission.h"

namespace rowcall {

// The calls that one router has sent, and their execution. Not thread-safe.
//
// Rows are read only when the stream can take another response, and only one
// response's worth. So a large answer needs no large buffer and lets small ones
// pass, work that expired is never done, and a router that stops reading holds
// on to neither answers nor a version.
class CallQueue {
 public:
  // Borrows all but `limits`.
  CallQueue(const Catalog& catalog, const Limits& limits, Admission& admission,
            FrontendObserver& observer);

  // Queues the calls, taking them out of `request`, and drops the cancelled.
  void Add(v1::ExchangeRequest& request);

  bool empty() const { return size() == 0; }
  size_t size() const {
    return small_.size() + large_.size() + failures_.size();
  }

  // Does the next stretch of work. Returns an ExchangeResponse with `header`,
  // to which it adds the chunks.
  wire::Message Respond(v1::ResponseHeader& header);

 private:
  struct Call {
    v1::Call message;
    wire::DecodedCall decoded;
    Clock::time_point arrived;
    Clock::time_point deadline;
    Admission::Ticket slot;
    Admission::Ticket memory;

    size_t query = 0;  // The one being answered, as are the next two.
    std::optional<Execution> execution;
    std::vector<uint32_t> query_missing;
    std::vector<v1::MissingKeys> missing;
  };

  // The response being made.
  struct Response;

  absl::StatusOr<std::shared_ptr<const Snapshot>> Find(
      const v1::Call& call) const;
  // Returns whether the call fits in one response.
  absl::StatusOr<bool> Accept(Call& call);
  void Drain(std::list<Call>& calls, Response& response);
  absl::Status Advance(Call& call, Response& response, v1::Chunk& chunk);
  void Report(const Call& call, const absl::Status& status);

  const Catalog& catalog_;
  const Limits limits_;
  Admission& admission_;
  FrontendObserver& observer_;

  std::list<Call> small_;
  std::list<Call> large_;
  std::vector<v1::Chunk> failures_;
  bool large_first_ = false;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_SERVICES_CALL_QUEUE_H_
