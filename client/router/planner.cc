#include "client/router/planner.h"

#include "client/router/link.h"
#include "core/base/status.h"
#include "core/lookup/choose_version.h"

namespace rowcall {

absl::Status Planner::Check(RunningLookup& lookup,
                            const ClusterView& view) const {
  lookup.remote_calls.clear();
  lookup.local_call = nullptr;
  lookup.plan.reset();
  lookup.memory->Force(lookup.callers_bytes);
  if (view.models.empty() && (!view.layout || !view.down.empty())) {
    return view.Check();
  }
  ASSIGN_OR_RETURN(lookup.model, ChooseVersion(*lookup.request, view.models));
  lookup.layout = *view.layout;
  ASSIGN_OR_RETURN(lookup.plan, Plan::Check(*lookup.request, *lookup.model,
                                            options_.limits));
  return lookup.memory->Add(lookup.plan->MostBytes(lookup.layout));
}

absl::Status Planner::MakeCalls(RunningLookup& lookup,
                                const ClusterView& view) {
  const Member& self = view.members[0];
  const bool has_shard = self.local && self.accepted();
  RETURN_IF_ERROR(
      lookup.plan->Prepare({.layout = lookup.layout,
                            .preferred_shard = PreferredShard(view),
                            .down = view.down,
                            .remote = !has_shard || lookup.layout.shards > 1}));

  std::shared_ptr<const Snapshot> snapshot;
  if (has_shard && !lookup.local_failed)
    snapshot = local_->Find(lookup.model->name, lookup.model->version);
  // A version that was loaded since the view was built has not been compared.
  const bool holds =
      snapshot && snapshot->model->content_id == lookup.model->content_id;
  int64_t bytes = 0;
  lookup.remote_calls.reserve(lookup.plan->calls().size());
  for (ShardCall& call : lookup.plan->calls()) {
    if (holds && call.shard == self.last_shard &&
        (view.replicas[call.shard].size() < 2 ||
         !self.CannotScan(*lookup.model, call.queries))) {
      lookup.local_call = &call;
      lookup.snapshot = snapshot;
      bytes += lookup.plan->LocalAnswerBytes(call);
    } else {
      lookup.remote_calls.push_back({&lookup, &call});
      lookup.plan->OfferRooms(call);
      bytes += Link::MostBytes(call);
    }
  }
  return lookup.memory->Add(bytes);
}

// The local shard, or else each reachable one in turn.
int Planner::PreferredShard(const ClusterView& view) {
  const Member& first = view.members[0];
  if (first.local && first.accepted() && !first.report->versions.empty())
    return first.last_shard;
  const auto shards = static_cast<unsigned>(view.layout->shards);
  const unsigned turn = turn_.fetch_add(1, std::memory_order_relaxed);
  for (unsigned i = 0; i < shards; ++i) {
    if (!view.replicas[(turn + i) % shards].empty())
      return static_cast<int>((turn + i) % shards);
  }
  return 0;
}

}  // namespace rowcall
