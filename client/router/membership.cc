#include "client/router/membership.h"

#include <algorithm>
#include <utility>

namespace rowcall {
namespace {

void SetReport(std::shared_ptr<const Report> report, Member& member) {
  member.last_shard = report->placement ? report->placement->shard : -1;
  member.report = std::move(report);
  member.failure = absl::OkStatus();
}

}  // namespace

Membership::Membership(const std::vector<std::string>& targets, Catalog* local,
                       const std::string& local_address,
                       std::function<void()> on_reports)
    : on_reports_(std::move(on_reports)) {
  std::vector<Member> members;
  if (local != nullptr)
    members.push_back({.endpoint = {.address = local_address}, .local = true});
  // Each target stands for its addresses until it has been resolved.
  for (const std::string& target : targets) {
    members.push_back(
        {.endpoint = {target, target, absl::UnknownError("not resolved yet")}});
  }
  view_ = std::make_shared<ClusterView>(BuildView(std::move(members), {}));
  if (local == nullptr) return;

  const auto hear_local = [this, local] {
    Update([local](std::vector<Member>& members) {
      SetReport(local->report(), members[0]);
      return true;
    });
  };
  subscription_ = local->Subscribe(hear_local);
  hear_local();
}

std::shared_ptr<const ClusterView> Membership::view() const {
  const MutexLock lock(mutex_);
  return view_;
}

std::shared_ptr<const ClusterView> Membership::NextView(
    const ClusterView& seen, Clock::time_point deadline) const {
  const MutexLock lock(mutex_);
  while (view_.get() == &seen && Clock::now() < deadline) {
    mutex_.WaitFor(changed_, deadline - Clock::now());
  }
  return view_;
}

void Membership::SetEndpoints(const std::string& target,
                              const std::vector<Endpoint>& endpoints) {
  const bool changed = Update([&](std::vector<Member>& members) {
    bool edited = 0 < std::erase_if(members, [&](const Member& member) {
                    return member.endpoint.target == target &&
                           std::ranges::find(endpoints, member.endpoint) ==
                               endpoints.end();
                  });
    for (const Endpoint& endpoint : endpoints) {
      if (std::ranges::any_of(members, [&](const Member& member) {
            return member.endpoint.address == endpoint.address;
          })) {
        continue;
      }
      members.push_back({.endpoint = endpoint, .failure = endpoint.resolution});
      edited = true;
    }
    return edited;
  });
  if (changed && on_reports_) on_reports_();
}

void Membership::Hear(const std::string& address,
                      absl::StatusOr<std::shared_ptr<const Report>> news,
                      std::string_view transport) {
  const bool changed = Update([&](std::vector<Member>& members) {
    const auto member = std::ranges::find_if(members, [&](const Member& known) {
      return known.endpoint.address == address;
    });
    if (member == members.end()) return false;
    member->transport = transport;
    if (news.ok()) {
      SetReport(*std::move(news), *member);
      return true;
    }
    member->report = nullptr;
    return std::exchange(member->failure, news.status()) != news.status();
  });
  if (changed && on_reports_) on_reports_();
}

bool Membership::Update(const std::function<bool(std::vector<Member>&)>& edit) {
  const MutexLock lock(mutex_);
  std::vector<Member> members = view_->members;
  if (!edit(members)) return false;
  view_ = std::make_shared<ClusterView>(BuildView(std::move(members), *view_));
  changed_.notify_all();
  return true;
}

}  // namespace rowcall
