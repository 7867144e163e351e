#include "client/router/cluster_view.h"

#include <algorithm>
#include <tuple>

#include "core/base/reason.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace rowcall {
namespace {

// Why a member gets no requests; empty if it does.
std::string Problem(const Member& member) {
  if (!member.refusal.empty()) return "refused: " + member.refusal;
  if (!member.report) {
    return member.failure.ok()
               ? "has not answered yet"
               : fmt::format("unreachable: {}", Message(member.failure));
  }
  if (!member.report->placement || !member.report->versions.empty()) return "";
  for (const ModelStatus& model : member.report->models) {
    if (!model.refused.empty())
      return "holds no version: " + model.refused.rbegin()->second;
  }
  return "holds no version yet";
}

// What a member has to do with a shard that cannot answer for `model`.
std::string Role(const Member& member, int shard, const ModelInfo* model) {
  if (std::string problem = Problem(member); !problem.empty()) return problem;
  if (!member.report->placement) return "is a gateway and holds no shard";
  if (member.last_shard != shard)
    return fmt::format("holds shard {}", member.last_shard);
  if (model == nullptr) return "serves no version yet";
  if (member.Holds(*model)) return "is not connected";
  return fmt::format("does not hold version {} of model {}", model->version,
                     Quote(model->name));
}

}  // namespace

bool Member::Holds(const ModelInfo& model) const {
  return report && std::ranges::any_of(report->versions, [&](const auto& held) {
           return held.get() == &model ||
                  (held->version == model.version && held->name == model.name &&
                   held->content_id == model.content_id);
         });
}

bool Member::ReadsDisk(const ModelInfo& model,
                       std::span<const ShardQuery> queries) const {
  const auto status =
      std::ranges::find(report->models, model.name, &ModelStatus::name);
  if (status == report->models.end()) return false;
  return std::ranges::any_of(status->tables, [&](const TableHolding& table) {
    return table.on_disk &&
           std::ranges::any_of(queries, [&](const ShardQuery& query) {
             return table.name == model.tables[query.table].name;
           });
  });
}

bool Member::CannotScan(const ModelInfo& model,
                        std::span<const ShardQuery> queries) const {
  return std::ranges::any_of(queries, [&](const ShardQuery& query) {
    return query.ranks() && ReadsDisk(model, {&query, 1});
  });
}

bool ClusterView::HasPassed(const ModelInfo& model) const {
  const auto serving = pinned.find(model.name);
  return serving != pinned.end() && serving->second->version > model.version;
}

absl::Status ClusterView::ExplainShard(int shard,
                                       const ModelInfo* model) const {
  // Each server frees an old version on its own clock.
  if (model != nullptr && HasPassed(*model) && !replicas[shard].empty() &&
      std::ranges::none_of(replicas[shard], [&](size_t i) {
        return members[i].Holds(*model);
      })) {
    return FailedPrecondition(
        "version {} of model {} is no longer held by shard {}", model->version,
        Quote(model->name), shard);
  }
  // Those that hold it, might hold it or were refused. Failing that, everyone.
  const auto concerned = [shard](const Member& member) {
    return member.last_shard == shard || !member.refusal.empty() ||
           (!member.report && member.last_shard < 0);
  };
  const bool any_concerned = std::ranges::any_of(members, concerned);
  constexpr int kShown = 6;
  int shown = 0;
  bool refused = false;
  bool overloaded = false;
  std::string roles;
  for (const Member& member : members) {
    if (member.alias || (any_concerned && !concerned(member))) continue;
    refused |= !member.refusal.empty();
    overloaded |= IsOverload(member.failure);
    if (++shown > kShown) continue;
    roles += fmt::format("{}{} {}", roles.empty() ? "" : "; ",
                         member.endpoint.address, Role(member, shard, model));
  }
  if (shown > kShown) roles += fmt::format("; and {} more", shown - kShown);
  if (!layout) return Unavailable("no shard has answered: {}", roles);
  if (!any_concerned) {
    return Unavailable(
        "shard {} of {} is missing: {}; list every shard's server in --peers "
        "or the targets",
        shard, layout->shards, roles);
  }
  const std::string text = fmt::format("shard {} of {} is unavailable: {}",
                                       shard, layout->shards, roles);
  if (refused) return FailedPrecondition("{}", text);
  // A server that ended its stream for want of memory is busy, not down.
  return overloaded ? AsOverload(ResourceExhausted("{}", text))
                    : Unavailable("{}", text);
}

absl::Status ClusterView::Check() const {
  if (!layout || (down.empty() && models.empty()))
    return ExplainShard(0, nullptr);
  if (!down.empty()) return ExplainShard(down[0], nullptr);
  for (const ServedModel& model : models) {
    const auto holds = [&](size_t i) {
      return members[i].Holds(*model.serving);
    };
    for (int shard = 0; shard < layout->shards; ++shard) {
      if (std::ranges::none_of(replicas[shard], holds)) {
        return ExplainShard(shard, model.serving.get());
      }
    }
  }
  return absl::OkStatus();
}

absl::Status ClusterView::CheckConfiguration() const {
  for (const Member& member : members) {
    if (!member.refusal.empty()) {
      return FailedPrecondition("{} is not of the same cluster: {}",
                                member.endpoint.address, member.refusal);
    }
    if (absl::IsUnauthenticated(member.failure) ||
        absl::IsUnimplemented(member.failure) ||
        absl::IsFailedPrecondition(member.failure)) {
      return Annotate(member.failure, member.endpoint.address);
    }
  }
  if (std::ranges::any_of(
          members, [](const Member& member) { return !member.report; })) {
    return absl::OkStatus();
  }
  for (int shard = 0; shard < (layout ? layout->shards : 1); ++shard) {
    if (std::ranges::find(members, shard, &Member::last_shard) ==
        members.end()) {
      return FailedPrecondition("{}", Message(ExplainShard(shard, nullptr)));
    }
  }
  return absl::OkStatus();
}

bool ClusterView::HasTriedAll() const {
  return std::ranges::all_of(members, [](const Member& member) {
    return member.report || !member.failure.ok();
  });
}

Description ClusterView::Describe(const Limits& limits) const {
  const Layout known = layout.value_or(Layout{});
  Description description{
      .shards = known.shards, .strategy = known.strategy, .limits = limits};
  for (const ServedModel& model : models)
    description.models.push_back(*model.serving);
  for (const Member& member : members) {
    if (member.alias) continue;
    ServerInfo& server = description.servers.emplace_back(
        ServerInfo{.address = member.endpoint.address,
                   .shard = member.last_shard,
                   .problem = Problem(member),
                   .transport = member.transport});
    if (!member.report) continue;
    server.ready = member.report->ready && !member.report->draining;
    server.models = member.report->models;
  }
  std::ranges::sort(description.servers, {}, [](const ServerInfo& server) {
    return std::tie(server.shard, server.address);
  });
  return description;
}

}  // namespace rowcall
