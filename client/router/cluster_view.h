// What a router makes of its servers' reports. No I/O happens here.

#ifndef ROWCALL_CLIENT_ROUTER_CLUSTER_VIEW_H_
#define ROWCALL_CLIENT_ROUTER_CLUSTER_VIEW_H_

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/execute/shard_query.h"
#include "core/lookup/choose_version.h"
#include "core/partition/partition.h"
#include "core/table/catalog.h"
#include "net/transport/address.h"
#include "rowcall/description.h"

namespace rowcall {

// One address, and the last that was heard from it.
struct Member {
  Endpoint endpoint;
  bool local = false;  // The server that the router is part of.
  std::shared_ptr<const Report> report;  // Null unless it is connected.
  std::string transport;  // Likewise empty, as it is for the local server.
  absl::Status failure;   // Why it is not connected; OK until it was tried.
  int last_shard = -1;    // Outlasts the report, for messages.

  // BuildView() decides these.
  std::string refusal;  // How it disagrees with the cluster.
  bool alias = false;   // An earlier member is the same server.

  bool accepted() const {
    return report && report->placement && refusal.empty() && !alias;
  }
  bool Holds(const ModelInfo& model) const;
  // Whether it keeps the table of any of `queries` on its disk.
  bool ReadsDisk(const ModelInfo& model,
                 std::span<const ShardQuery> queries) const;
  // Whether it does so for a top-k query, which it would refuse.
  bool CannotScan(const ModelInfo& model,
                  std::span<const ShardQuery> queries) const;
};

// Never changes once it is built.
struct ClusterView {
  std::vector<Member> members;  // The local one first.

  std::optional<Layout> layout;  // Unknown until a shard has answered.
  std::string repository_id;
  std::vector<ServedModel> models;  // Sorted by name.
  // Every model's highest serving version so far, dropped models' too.
  std::map<std::string, std::shared_ptr<const ModelInfo>> pinned;

  // By shard, the accepted members that hold any version.
  std::vector<std::vector<size_t>> replicas;
  std::vector<int> down;  // The shards that have none.

  // Whether a later version of that model is being served.
  bool HasPassed(const ModelInfo& model) const;

  // Why `shard` cannot answer for `model`, naming the servers concerned.
  absl::Status ExplainShard(int shard, const ModelInfo* model) const;

  // OK if every shard can answer for every model's serving version.
  absl::Status Check() const;

  // An error that waiting will not cure: a refused server, refused credentials,
  // or a shard that none of the targets holds.
  absl::Status CheckConfiguration() const;

  bool HasTriedAll() const;
  Description Describe(const Limits& limits) const;
};

// Where members disagree, the local one is right, then those that agree with
// `previous`, then the first. No model's version is lower than in `previous`.
ClusterView BuildView(std::vector<Member> members, const ClusterView& previous);

}  // namespace rowcall

#endif  // ROWCALL_CLIENT_ROUTER_CLUSTER_VIEW_H_
