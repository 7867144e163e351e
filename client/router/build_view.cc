#include <set>
#include <utility>

#include "client/router/cluster_view.h"
#include "core/base/text.h"
#include "fmt/core.h"

namespace rowcall {
namespace {

void MarkAliases(std::vector<Member>& members) {
  std::set<std::string_view> seen;
  for (Member& member : members) {
    member.refusal.clear();
    member.alias =
        member.report && !seen.insert(member.report->server_id).second;
  }
}

// Picks the member that the others must agree with, among the accepted ones
// that `has_say`.
template <typename HasSay, typename AsBefore>
const Member* Reference(const std::vector<Member>& members, HasSay has_say,
                        AsBefore as_before) {
  const Member* first = nullptr;
  for (const Member& member : members) {
    if (!member.accepted() || !has_say(member)) continue;
    if (member.local || as_before(member)) return &member;
    if (first == nullptr) first = &member;
  }
  return first;
}

std::string LayoutDifference(const Placement& theirs, const Placement& ours,
                             std::string_view reference) {
  const Layout& a = theirs.layout;
  const Layout& b = ours.layout;
  if (a.shards != b.shards) {
    return fmt::format(
        "it is shard {}/{}, but {} is shard {}/{}: the shard counts differ",
        theirs.shard, a.shards, reference, ours.shard, b.shards);
  }
  if (a.strategy != b.strategy) {
    return fmt::format("its strategy is {}, but that of {} is {}",
                       Name(a.strategy), reference, Name(b.strategy));
  }
  return fmt::format("its --mirror-below is {}, but that of {} is {}",
                     a.mirror_below, reference, b.mirror_below);
}

void AgreeOnLayout(ClusterView& view) {
  const Member* reference = Reference(
      view.members, [](const Member&) { return true; },
      [&](const Member& member) {
        return member.report->placement->layout == view.layout;
      });
  if (reference == nullptr) return;
  const Placement& ours = *reference->report->placement;
  view.layout = ours.layout;
  for (Member& member : view.members) {
    if (member.accepted() && member.report->placement->layout != ours.layout) {
      member.refusal = LayoutDifference(*member.report->placement, ours,
                                        reference->endpoint.address);
    }
  }
}

std::string SourceOf(const Report& report) {
  return report.repository_id.empty()
             ? "plain files"
             : "repository " + Quote(report.repository_id);
}

void AgreeOnRepository(ClusterView& view) {
  const auto knows_source = [](const Member& member) {
    return !member.report->repository_id.empty() ||
           !member.report->versions.empty();
  };
  const Member* reference =
      Reference(view.members, knows_source, [&](const Member& member) {
        return member.report->repository_id == view.repository_id;
      });
  if (reference == nullptr) return;
  const Report& ours = *reference->report;
  // Another repository numbers its versions afresh.
  if (view.repository_id != ours.repository_id) view.pinned.clear();
  view.repository_id = ours.repository_id;
  for (Member& member : view.members) {
    if (member.accepted() && knows_source(member) &&
        member.report->repository_id != ours.repository_id) {
      member.refusal = fmt::format("it serves {}, but {} serves {}",
                                   SourceOf(*member.report),
                                   reference->endpoint.address, SourceOf(ours));
    }
  }
}

std::shared_ptr<const ModelInfo> FindVersion(const Member& member,
                                             std::string_view name,
                                             uint64_t version) {
  for (const auto& model : member.report->versions) {
    if (model->version == version && model->name == name) return model;
  }
  return nullptr;
}

// Refuses the members whose content for that version differs, and returns the
// content agreed on; null if no member holds the version.
std::shared_ptr<const ModelInfo> AgreeOnContent(ClusterView& view,
                                                const std::string& name,
                                                uint64_t version) {
  const auto before = view.pinned.find(name);
  const Member* reference = Reference(
      view.members,
      [&](const Member& member) {
        return FindVersion(member, name, version) != nullptr;
      },
      [&](const Member& member) {
        return before != view.pinned.end() && member.Holds(*before->second);
      });
  if (reference == nullptr) return nullptr;
  auto ours = FindVersion(*reference, name, version);
  for (Member& member : view.members) {
    if (member.accepted() && FindVersion(member, name, version) &&
        !member.Holds(*ours)) {
      member.refusal = fmt::format(
          "its content for version {} of model {} differs from that of {}",
          version, Quote(name), reference->endpoint.address);
    }
  }
  return ours;
}

ServedModel WithOlderVersions(const ClusterView& view,
                              std::shared_ptr<const ModelInfo> serving) {
  std::map<uint64_t, std::shared_ptr<const ModelInfo>> older;
  for (const Member& member : view.members) {
    if (!member.accepted()) continue;
    for (const auto& model : member.report->versions) {
      if (model->version < serving->version && model->name == serving->name) {
        older.emplace(model->version, model);
      }
    }
  }
  ServedModel served{.serving = std::move(serving)};
  for (auto& [version, model] : older) served.older.push_back(std::move(model));
  return served;
}

void PinVersions(ClusterView& view, const ClusterView& previous) {
  std::map<std::string, std::set<uint64_t>> serving;
  bool any_ready = false;
  for (const Member& member : view.members) {
    if (!member.accepted()) continue;
    any_ready |= member.report->ready;
    for (const ModelStatus& model : member.report->models) {
      if (model.serving > 0) serving[model.name].insert(model.serving);
    }
  }
  // Only a ready server's silence about a model means that it was dropped.
  for (const ServedModel& model : previous.models) {
    if (!any_ready) serving.try_emplace(model.serving->name);
  }
  for (const auto& [name, versions] : serving) {
    for (const uint64_t version : versions) {
      auto model = AgreeOnContent(view, name, version);
      if (!model) continue;
      auto& pinned = view.pinned[name];
      if (!pinned || pinned->version <= version) pinned = std::move(model);
    }
    if (const auto pinned = view.pinned.find(name);
        pinned != view.pinned.end()) {
      view.models.push_back(WithOlderVersions(view, pinned->second));
    }
  }
}

void ListReplicas(ClusterView& view) {
  if (!view.layout) return;
  view.replicas.resize(view.layout->shards);
  for (size_t i = 0; i < view.members.size(); ++i) {
    const Member& member = view.members[i];
    if (member.accepted() && !member.report->versions.empty()) {
      view.replicas[member.report->placement->shard].push_back(i);
    }
  }
  for (int shard = 0; shard < view.layout->shards; ++shard) {
    if (view.replicas[shard].empty()) view.down.push_back(shard);
  }
}

}  // namespace

ClusterView BuildView(std::vector<Member> members,
                      const ClusterView& previous) {
  ClusterView view{.members = std::move(members),
                   .layout = previous.layout,
                   .repository_id = previous.repository_id,
                   .pinned = previous.pinned};
  MarkAliases(view.members);
  AgreeOnLayout(view);
  AgreeOnRepository(view);
  PinVersions(view, previous);
  ListReplicas(view);
  return view;
}

}  // namespace rowcall
