#ifndef ROWCALL_SERVER_SHARD_CALL_QUEUE_H_
#define ROWCALL_SERVER_SHARD_CALL_QUEUE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/clock.h"
#include "core/base/memory_budget.h"
#include "core/execute/fetch.h"
#include "core/execute/scan_pool.h"
#include "core/table/catalog.h"
#include "core/usage/id_sampler.h"
#include "net/codec/call_codec.h"
#include "net/codec/message.h"
#include "net/codec/shard_codec.h"
#include "rowcall/description.h"
#include "rowcall/v1/shard.pb.h"
#include "server/admission.h"
#include "server/observer.h"

namespace rowcall {

// What a server's sessions share. What it refers to outlives them.
struct ShardContext {
  const Catalog& catalog;
  Limits limits;
  int64_t max_request_bytes;
  Admission& admission;
  MemoryAccount& messages;  // For what is not one call's.
  ServiceObserver& observer;
  SpareCores* cores = nullptr;
  IdSampler* sampler = nullptr;  // Takes routers' samples.
  BlockReader* disk = nullptr;   // Null if no table is on disk.
  ScanPool* scans = nullptr;     // Without one, scans run in Respond().
  // Called on any thread when a call can go on after either, to have the
  // session asked for a response.
  std::function<void()> wake;
};

// The calls that one router has sent, and their execution. Not thread-safe,
// except for Read().
//
// Rows are read only when the stream can take another response, and only one
// response's worth. So a large answer needs no large buffer and lets small ones
// pass, work that expired is never done, and a router that stops reading holds
// on to neither answers nor a version. A call that waits for the disk or a scan
// steps aside, so that it delays no other.
class CallQueue {
  struct Call {
    explicit Call(MemoryAccount& account) : memory(account) {}

    bool waiting() const {
      return fetch ? fetch->waiting() : scans && !scans->done();
    }

    Reservation memory;
    Admission::Slot slot;
    codec::DecodedCall decoded;
    bool small = false;  // Whether it fits in one response.
    Clock::time_point arrived;
    Clock::time_point deadline;
    size_t cost_so_far = 0;

    size_t query = 0;  // The next to be taken into a turn.
    std::optional<Execution> execution;
    // If it reads tables on disk, the size of its own turns, and the present
    // one.
    std::optional<Extent> fetch_extent;
    std::unique_ptr<Fetch> fetch;
    std::shared_ptr<Scans> scans;
    // If it only scans, what is left needs no tables, so its version may go.
    std::unique_ptr<const Snapshot> rowless;
    size_t steps = 0;  // How many of the present turn's are this call's.
    std::vector<v1::MissingKeys> missing;
    absl::Status status;
  };

 public:
  // One ExchangeRequest, with each of its calls admitted or refused.
  struct Batch {
    Reservation memory;  // For all but the admitted calls.
    uint32_t protocol = 0;
    bool ping = false;
    std::vector<uint64_t> cancelled;
    std::list<Call> small;
    std::list<Call> large;
    std::vector<v1::Chunk> refusals;
  };

  explicit CallQueue(const ShardContext& context)
      : context_(context), refusals_memory_(context.messages) {}

  // Parses call by call, so that one for which there is no memory fails alone.
  // An error is the whole stream's.
  absl::StatusOr<Batch> Read(Piece request) const;

  // Queues the batch's calls, and drops the ones that it cancels.
  void Add(Batch batch);

  bool empty() const { return size() == 0; }
  size_t size() const {
    return small_.size() + large_.size() + waiting_.size() + refusals_.size();
  }

  // Does the next stretch of work. Returns an ExchangeResponse with `header`,
  // to which it adds the chunks, unless there is nothing to say.
  std::optional<codec::Message> Respond(v1::ResponseHeader& header);

  // Gives back the memory of that response.
  void OnSent() { sending_.clear(); }

 private:
  // The versions that one request or response reads.
  using Snapshots = absl::InlinedVector<std::shared_ptr<const Snapshot>, 1>;
  // The response being made.
  struct Response;

  absl::StatusOr<const Snapshot*> Find(const Call& call, Snapshots& held) const;
  absl::Status ReadCall(Piece bytes, Clock::time_point now, Snapshots& held,
                        Batch& batch) const;
  absl::Status Admit(Piece bytes, Snapshots& held, Call& call) const;
  std::list<Call>& QueueOf(const Call& call) {
    return call.small ? small_ : large_;
  }
  void Select(std::list<Call>& calls, Response& response);
  // Returns false if the call must wait.
  absl::StatusOr<bool> AddSteps(Call& call, Response& response);
  static void Fill(Call& call, const Snapshot& snapshot, Turn& turn);
  Errand::Terms TermsOf(const Call& call, const Snapshot* snapshot,
                        const Response& response) const;
  absl::Status NoteShed(absl::Status status) const;
  void Resume(Clock::time_point now);
  void Conclude(Response& response, v1::ResponseHeader& header);
  void NoteStep(const Turn::Step& step, Call& call) const;
  void Observe(const Call& call, absl::StatusCode code,
               Clock::time_point now) const;

  const ShardContext context_;

  std::list<Call> small_;
  std::list<Call> large_;
  std::list<Call> waiting_;  // For the disk or a scan.
  bool large_first_ = false;
  std::vector<v1::Chunk> refusals_;
  Reservation refusals_memory_;
  std::vector<Reservation> sending_;  // Of the calls that the response ends.
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_SHARD_CALL_QUEUE_H_
