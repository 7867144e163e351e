#include "tests/unit/router/test_server.h"

#include "flags/wording.h"
#include "tests/unit/tables.h"

namespace rowcall {

// Errors name flags, as they do in the program.
const bool kWordingIsSet = (SetWording(flags::kWording), true);

TestServer::TestServer(int shard, int shards, ServerOptions options)
    : options_(std::move(options)),
      placement_{{.shards = shards, .mirror_below = 0}, shard},
      catalog_(placement_),
      authenticator_(Must(Authenticator::Create({}))),
      router_(Must(ClusterRouter::Start({}, {.local = &catalog_}))) {
  Serve(1);
  options_.listen = "127.0.0.1:0";
  rpc_server_ =
      Must(RpcServer::Start({options_, catalog_, *router_, *authenticator_,
                             dialer_, memory_, *this}));
  address_ = "127.0.0.1:" + std::to_string(rpc_server_->port());
}

TestServer::~TestServer() { Thaw(); }

void TestServer::Serve(uint64_t version) {
  Snapshot snapshot = *Must(
      LoadSnapshot({{"t", CountingTable(kRows, kWidth, version)}}, placement_));
  ModelInfo model = *snapshot.model;
  model.version = version;
  snapshot.model = std::make_shared<ModelInfo>(model);
  catalog_.Publish({.ready = true,
                    .models = {{.name = model.name, .serving = version}},
                    .snapshots = {std::make_shared<Snapshot>(snapshot)}});
}

void TestServer::Thaw() {
  frozen_ = false;
  frozen_.notify_all();
}

void TestServer::OnShardQuery(const ModelInfo&, const TableInfo&, int64_t,
                              int64_t) {
  ++queries_;
  frozen_.wait(true);
}

}  // namespace rowcall
