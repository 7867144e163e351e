#include "client/router/cluster_router.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <thread>
#include <utility>

#include "client/router/lane.h"
#include "client/router/membership.h"
#include "client/router/resolver.h"
#include "core/base/status.h"
#include "core/base/worker_pool.h"
#include "core/lookup/choose_version.h"
#include "net/transport/auto_transport.h"
#include "net/transport/grpc_transport.h"

namespace rowcall {
namespace {

constexpr int kMostStreams = 64;

// A direct lane sleeps while a shard works, so there is one for each core. Over
// gRPC a lane keeps about one core busy, and its callers need as much again.
int DefaultStreams(bool direct) {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof(cpus), &cpus) != 0) return 1;
  return std::clamp(CPU_COUNT(&cpus) / (direct ? 1 : 2), 1, 8);
}

absl::Status CheckOptions(const Router::Options& options,
                          const ClusterRouter::Extras& extras) {
  if (options.targets.empty() && extras.local == nullptr) {
    return InvalidArgument("a router needs at least one target, as HOST:PORT");
  }
  for (const std::string& target : options.targets)
    RETURN_IF_ERROR(CheckTarget(target));
  if (options.streams < 0 || options.streams > kMostStreams) {
    return InvalidArgument("streams is {}; it must be in [0, {}]",
                           options.streams, kMostStreams);
  }
  return absl::OkStatus();
}

// Owns the lanes and all the threads, and deals lookups to the lanes.
class LanedRouter final : public ClusterRouter {
 public:
  LanedRouter(Options options, Extras extras,
              std::vector<std::unique_ptr<Transport>> transports)
      : options_(std::move(options)),
        extras_(std::move(extras)),
        membership_(options_.targets, extras_.local, extras_.local_address,
                    extras_.on_reports),
        resolver_(options_.targets, membership_),
        workers_(std::in_place, options_.streams),
        shared_{.options = options_,
                .local = extras_.local,
                .observer = extras_.observer != nullptr ? *extras_.observer
                                                        : no_observer_,
                .membership = membership_,
                .memory = memory_,
                .offload = std::bind_front(&WorkerPool::Post, &*workers_),
                .cores = extras_.cores,
                .disk = extras_.disk,
                .scans = extras_.scans} {
    if (extras_.samples_ids) {
      shared_.sends_samples = extras_.sampler == nullptr;
      shared_.sampler = shared_.sends_samples ? &sampler_ : extras_.sampler;
    }
    for (std::unique_ptr<Transport>& transport : transports) {
      lanes_.push_back(std::make_unique<Lane>(shared_, std::move(transport),
                                              /*reports=*/lanes_.empty()));
      pollers_.emplace_back(&Lane::Run, lanes_.back().get());
    }
  }

  ~LanedRouter() override {
    for (const auto& lane : lanes_) lane->Stop();
    pollers_.clear();
    // Cancelled lookups may still be ending on their callers' threads.
    while (shared_.lookups > 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    workers_.reset();  // Its last tasks still use the lanes.
  }

  absl::StatusOr<Reply> Lookup(const Request& request) override {
    return MyLane().Lookup(request);
  }

  void LookupAsync(Request request, Callback done) override {
    NextLane().LookupAsync(std::move(request), std::move(done), nullptr);
  }

  void LookupWithin(Reservation& memory, Request request,
                    Callback done) override {
    NextLane().LookupAsync(std::move(request), std::move(done), &memory);
  }

  absl::StatusOr<Description> Describe() override {
    return membership_.view()->Describe(options_.limits);
  }

  std::shared_ptr<const ClusterView> view() const override {
    return membership_.view();
  }

  absl::Status CheckCluster() const override {
    return membership_.view()->Check();
  }

  std::vector<std::shared_ptr<const Report>> PeerReports() const override {
    const auto view = membership_.view();
    std::vector<std::shared_ptr<const Report>> reports;
    for (const Member& member : view->members) {
      if (member.accepted() && !member.local) reports.push_back(member.report);
    }
    return reports;
  }

  bool HasTriedAllTargets() const override {
    return membership_.view()->HasTriedAll();
  }

  std::shared_ptr<const ModelInfo> ServingModel(
      std::string_view model) const override {
    return ChooseVersion({.model = std::string(model)},
                         membership_.view()->models)
        .value_or(nullptr);
  }

  // A target that is slow to answer may yet turn out to be of another cluster,
  // but one that hangs must not hold up a cluster that is whole without it.
  absl::Status AwaitCluster() const {
    const Clock::time_point deadline = After(options_.connect_timeout);
    const Clock::time_point enough =
        std::min(deadline, After(absl::Seconds(1)));
    for (auto view = membership_.view();;) {
      RETURN_IF_ERROR(view->CheckConfiguration());
      absl::Status whole = view->Check();
      const Clock::time_point until = whole.ok() ? enough : deadline;
      if ((whole.ok() && view->HasTriedAll()) || Clock::now() >= until)
        return whole;
      view = membership_.NextView(*view, until);
    }
  }

 private:
  // A thread keeps to one lane, so that it mostly finds no other thread there.
  Lane& MyLane() {
    static std::atomic<size_t> threads{0};
    thread_local const size_t number = threads++;
    return *lanes_[number % lanes_.size()];
  }

  // Lookups that callbacks start stay in their lane, to share its next message.
  Lane& NextLane() {
    if (Lane* lane = Lane::CallingBack(shared_)) return *lane;
    return *lanes_[turn_.fetch_add(1, std::memory_order_relaxed) %
                   lanes_.size()];
  }

  const Options options_;
  const Extras extras_;
  Membership membership_;
  Resolver resolver_;
  std::optional<WorkerPool> workers_;
  MemoryBudget budget_;
  MemoryAccount memory_{budget_, options_.max_bytes_in_flight, /*small=*/0};
  RouterObserver no_observer_;
  IdSampler sampler_;
  Lane::Shared shared_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::vector<std::jthread> pollers_;  // One for each lane.
  std::atomic<size_t> turn_{0};
};

absl::StatusOr<std::unique_ptr<LanedRouter>> Make(
    Router::Options options, ClusterRouter::Extras extras) {
  RETURN_IF_ERROR(CheckOptions(options, extras));
  ASSIGN_OR_RETURN(const Dialer dialer, Dialer::Create(options.credentials));
  const bool direct = options.transport == Router::TransportMode::kAuto &&
                      options.credentials.tls_ca_file.empty();
  if (!direct) RETURN_IF_ERROR(Dialer::CheckNotForked());
  if (options.streams == 0) options.streams = DefaultStreams(direct);
  std::vector<std::unique_ptr<Transport>> transports(options.streams);
  for (std::unique_ptr<Transport>& transport : transports) {
    if (direct) {
      ASSIGN_OR_RETURN(transport, NewAutoTransport(dialer));
    } else {
      transport = NewGrpcTransport(dialer);
    }
  }
  return std::make_unique<LanedRouter>(std::move(options), std::move(extras),
                                       std::move(transports));
}

}  // namespace

absl::StatusOr<std::unique_ptr<ClusterRouter>> ClusterRouter::Start(
    Options options, Extras extras) {
  return Make(std::move(options), std::move(extras));
}

absl::StatusOr<std::unique_ptr<ClusterRouter>> ClusterRouter::Connect(
    Options options, Extras extras) {
  ASSIGN_OR_RETURN(auto router, Make(std::move(options), std::move(extras)));
  RETURN_IF_ERROR(router->AwaitCluster());
  return router;
}

absl::StatusOr<std::unique_ptr<Router>> Router::Connect(Options options) {
  return ClusterRouter::Connect(std::move(options), {});
}

}  // namespace rowcall
