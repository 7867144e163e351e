// The servers and clients that tests/bench/run.py starts. One clock times every
// system, on the same ids, and one reference checks their answers.

#include <string>
#include <vector>

#include "client/loadtest/workload_file.h"
#include "core/base/status.h"
#include "core/formats/synthetic.h"
#include "core/storage/table_info.h"
#include "core/tensor/pages.h"
#include "flags/program.h"
#include "flags/shared_flags.h"
#include "flags/table_flags.h"
#include "tests/bench/peers/servers.h"
#include "tests/bench/peers/sockets.h"
#include "tests/bench/peers/stores.h"
#include "tests/bench/peers/timed_loop.h"

namespace rowcall::bench {
namespace {

enum class Action : uint8_t { kServe, kFill, kCheck, kMeasure };
enum class Kind : uint8_t {
  kRouter,
  kPublic,
  kRedis,
  kMemcached,
  kPlain,
  kTcp
};

struct Options {
  Action action = Action::kMeasure;
  Kind kind = Kind::kRouter;
  std::string workload;
  std::string keys;
  std::string host = kLoopback;
  std::vector<int> ports;
  Router::Options router{.connect_timeout = absl::Seconds(60)};
  size_t chunk = 1024;
  Trial trial;
};

flags::Value Integers(std::vector<int>* target) {
  return {.set =
              [=](std::string_view text) {
                return flags::Integer(&target->emplace_back(), 1).set(text);
              },
          .repeatable = true};
}

absl::Status Parse(flags::CommandLine& line, Options& options) {
  line.Add("ACTION",
           flags::Choice(&options.action, {{"serve", Action::kServe},
                                           {"fill", Action::kFill},
                                           {"check", Action::kCheck},
                                           {"measure", Action::kMeasure}}),
           "serve (plain, tcp), fill (redis, memcached), check or measure");
  line.Add("SYSTEM",
           flags::Choice(&options.kind, {{"router", Kind::kRouter},
                                         {"public", Kind::kPublic},
                                         {"redis", Kind::kRedis},
                                         {"memcached", Kind::kMemcached},
                                         {"plain", Kind::kPlain},
                                         {"tcp", Kind::kTcp}}),
           "router, public, redis, memcached, plain or tcp");
  line.Add("WORKLOAD", flags::Text(&options.workload),
           "With one query for each table, stating its rows and dim");
  line.Add("--host", "IP", flags::Text(&options.host),
           "Where Rowcall's servers or the stores are");
  line.Add("--port", "N", Integers(&options.ports), "A server; repeatable")
      .Required();
  line.Add("--pid", "N", Integers(&options.trial.pids),
           "A process whose CPU time counts; repeatable");
  line.Add("--keys", "FILE", flags::Text(&options.keys), "Every table's keys");
  line.Add("--threads", "N", flags::Integer(&options.trial.threads, 1),
           "Calling threads");
  line.Add("--depth", "N", flags::Integer(&options.trial.depth, 1),
           "Calls that each keeps in flight");
  line.Add("--rate", "R", flags::Number(&options.trial.rate, 0),
           "Requests a second; 0 for a closed loop");
  line.Add("--duration", "TIME", flags::Duration(&options.trial.duration),
           "How long to measure");
  line.Add("--chunk", "N", flags::Integer(&options.chunk, 1),
           "Keys in one command to a store");
  line.Add("--streams", "N", flags::Integer(&options.router.streams, 0),
           "The Router's streams to each server");
  line.Add("--transport", "auto|grpc",
           flags::TransportChoice(&options.router.transport), "The Router's");
  flags::AddCredentialFlags(line, &options.router.credentials);
  RETURN_IF_ERROR(line.Parse());
  for (const int port : options.ports) {
    options.router.targets.push_back(fmt::format("{}:{}", options.host, port));
  }
  return absl::OkStatus();
}

absl::Status Serve(const Options& options, const TableInfo& table) {
  const SyntheticTable source{FormatOf(table)};
  const size_t dim = source.format.width;
  ASSIGN_OR_RETURN(const Pages pages,
                   Pages::Allocate(table.rows * source.format.bytes()));
  for (int64_t row = 0; row < table.rows; ++row) {
    MakeSyntheticRow(source, row, pages.data() + row * source.format.bytes());
  }
  const std::span values(reinterpret_cast<const float*>(pages.data()),
                         table.rows * dim);
  return (options.kind == Kind::kPlain ? ServePlain : ServeTcp)(
      options.ports[0], values, dim);
}

absl::StatusOr<Caller> Connect(const Options& options, const Store& store) {
  const int port = options.ports[0];
  switch (options.kind) {
    case Kind::kRouter:
      return RouterCaller(options.router);
    case Kind::kPublic:
      return PublicCaller(options.router.targets[0]);
    case Kind::kPlain:
      return PlainCaller(port, FormatOf(store.tables[0]).width);
    case Kind::kTcp:
      return TcpCaller(port);
    default:
      return StoreCaller(store, options.chunk);
  }
}

absl::Status Run(flags::CommandLine& line) {
  Options options;
  RETURN_IF_ERROR(Parse(line, options));
  ASSIGN_OR_RETURN(loadtest::Workload workload,
                   loadtest::ReadWorkload(options.workload));
  Keys keys;
  if (!options.keys.empty()) {
    ASSIGN_OR_RETURN(keys, flags::ReadKeys(options.keys));
  }
  ModelInfo model;
  for (loadtest::QuerySpec& spec : workload.queries) {
    RETURN_IF_ERROR(Complete(spec));
    model.tables.push_back({.name = spec.fixed.table,
                            .dtype = spec.storage,
                            .key_type = keys.type,
                            .rows = spec.rows,
                            .row_shape = {spec.dim}});
  }
  const Store store{options.kind == Kind::kMemcached, options.host,
                    options.ports, model.tables};
  if (options.action == Action::kServe) return Serve(options, model.tables[0]);
  if (options.action == Action::kFill) return FillStore(store);

  Trial& trial = options.trial;
  trial.check = options.action == Action::kCheck;
  // A gRPC stub's caller reads the reply where it is.
  trial.use_out = options.kind != Kind::kPublic && options.kind != Kind::kPlain;
  loadtest::Traffic::Options drawing{.ids_to_draw = 1 << 22};
  loadtest::ExpectedTables tables;
  for (size_t i = 0; i < model.tables.size(); ++i) {
    const TableInfo& table = model.tables[i];
    drawing.keys[table.name] = keys;
    // Indexing the keys takes a while, and only checks read rows.
    tables[table.name] = loadtest::TableFromSeed(
        table, trial.check ? keys : Keys(), Init::kUniform, i);
  }
  ASSIGN_OR_RETURN(const auto traffic,
                   loadtest::Traffic::Create(workload, model, drawing));
  ASSIGN_OR_RETURN(const Caller caller, Connect(options, store));
  ASSIGN_OR_RETURN(const std::string figures,
                   RunTrial(trial, caller, traffic, tables));
  flags::Print(figures + '\n');
  return absl::OkStatus();
}

}  // namespace
}  // namespace rowcall::bench

int main(int argc, char** argv) {
  return rowcall::flags::RunProgram(
      "peers", "Serves, fills, checks or times one system of the benchmark.",
      {argv + 1, argv + argc}, rowcall::bench::Run);
}
