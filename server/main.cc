// rowcall-server: holds one shard, answers for the whole cluster, or both.

#include <pthread.h>
#include <sys/resource.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <future>
#include <memory>

#include "absl/time/clock.h"
#include "flags/program.h"
#include "server/flags.h"
#include "server/heap.h"
#include "server/server.h"
#include "server/table_loader.h"
#include "spdlog/spdlog.h"

namespace rowcall {
namespace {

// Takes SIGTERM and SIGINT in place of any thread started after it was made.
class StopSignals {
 public:
  StopSignals() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGTERM);
    sigaddset(&signals_, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
    std::signal(SIGHUP, SIG_IGN);  // Files are read again without being asked.
  }

  // Whether one came in time.
  bool Wait(absl::Duration timeout) const {
    const timespec time = absl::ToTimespec(timeout);
    return sigtimedwait(&signals_, nullptr, &time) > 0;
  }

 private:
  sigset_t signals_;
};

// Every router keeps several connections, and the usual soft limit is 1,024.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Giving back a part at a time spares a busy server from faulting its working
// set in again.
void ReleaseSpareMemory() {
  constexpr int64_t kKept = int64_t{16} << 20;
  ReleaseSpareHeap((SpareHeapBytes() - kKept) / 2);
}

using Loading = std::future<absl::StatusOr<Catalog::Contents>>;

absl::Status Serve(const ServerFlags& flags, Loading& loading) {
  const StopSignals stop;
  RaiseDescriptorLimit();
  std::signal(SIGXFSZ, SIG_IGN);  // A file that may not grow refuses a version.
  ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, Server::Start(flags));
  if (!flags.options.tables.tables.empty()) {
    loading = std::async(std::launch::async, LoadTables, flags.options,
                         server->memory(), server->disk());
  }

  constexpr absl::Duration kTick = absl::Milliseconds(25);
  constexpr int kTicksASecond = 40;
  for (int64_t tick = 0; !stop.Wait(kTick); ++tick) {
    if (loading.valid() && loading.wait_for(std::chrono::seconds(0)) ==
                               std::future_status::ready) {
      ASSIGN_OR_RETURN(Catalog::Contents contents, loading.get());
      server->catalog().Publish(std::move(contents));
    }
    server->Tick();
    if (tick % kTicksASecond == 0) ReleaseSpareMemory();
  }

  spdlog::info("stopping in {}",
               absl::FormatDuration(flags.options.drain_time));
  server->StartDraining();
  stop.Wait(flags.options.drain_time);  // A second signal cuts it short.
  return absl::OkStatus();
}

absl::Status Run(flags::CommandLine& line) {
  ASSIGN_OR_RETURN(const ServerFlags flags,
                   ParseServerFlags(line, WithinCgroups(MachineResources())));
  ConfigureLogging(flags.log);
  RpcServer::ConfigureGrpc();

  Loading loading;
  if (const absl::Status status = Serve(flags, loading); !status.ok()) {
    // Logged rather than returned, so that a JSON log stays JSON.
    spdlog::error("{}: {}", absl::StatusCodeToString(status.code()),
                  Message(status));
    std::quick_exit(1);
  }
  spdlog::info("stopped");
  // A load cannot be interrupted, and is not worth waiting for.
  if (loading.valid()) std::quick_exit(0);
  return absl::OkStatus();
}

}  // namespace
}  // namespace rowcall

int main(int argc, char** argv) {
  return rowcall::flags::RunProgram("rowcall-server",
                                    "Serves embedding tables over gRPC.",
                                    {argv + 1, argv + argc}, rowcall::Run);
}
