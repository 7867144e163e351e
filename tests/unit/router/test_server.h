#ifndef ROWCALL_TESTS_UNIT_ROUTER_TEST_SERVER_H_
#define ROWCALL_TESTS_UNIT_ROUTER_TEST_SERVER_H_

#include <atomic>
#include <memory>
#include <string>

#include "client/router/cluster_router.h"
#include "core/table/catalog.h"
#include "server/options.h"
#include "server/services/authenticator.h"
#include "server/services/rpc_server.h"

namespace rowcall {

// The real services on a loopback port, in this process, so that a test can
// hold one in the middle of a call. Its table "t" has kRows rows of kWidth
// values, which count up from the version's number.
class TestServer final : private ServiceObserver {
 public:
  static constexpr int64_t kRows = 1000;
  static constexpr int64_t kWidth = 8;

  TestServer(int shard, int shards, ServerOptions options = {});
  ~TestServer() override;

  const std::string& address() const { return address_; }

  // Holds that version and no other.
  void Serve(uint64_t version);

  // While it is frozen, the server stops at the next query that it reads.
  void Freeze() { frozen_ = true; }
  void Thaw();
  int queries() const { return queries_; }

 private:
  void OnLookup(const Request&, const absl::StatusOr<Reply>&,
                std::chrono::nanoseconds) override {}
  void OnShardCall(absl::StatusCode, std::chrono::nanoseconds) override {}
  void OnShardQuery(const ModelInfo&, const TableInfo&, int64_t,
                    int64_t) override;
  void OnRouterStreams(std::string_view, int) override {}
  void OnShed() override {}

  ServerOptions options_;
  Placement placement_;
  Catalog catalog_;
  std::atomic<bool> frozen_{false};
  std::atomic<int> queries_{0};
  std::string address_;
  MemoryBudget memory_;
  std::unique_ptr<Authenticator> authenticator_;
  Dialer dialer_;
  std::unique_ptr<ClusterRouter> router_;
  std::unique_ptr<RpcServer> rpc_server_;
};

}  // namespace rowcall

#endif  // ROWCALL_TESTS_UNIT_ROUTER_TEST_SERVER_H_
