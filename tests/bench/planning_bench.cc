// What the Router spends on planning a request and merging its answers as the
// cluster grows. Shards' answers are ready-made, so no time is theirs.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "client/loadtest/traffic.h"
#include "client/loadtest/workload_file.h"
#include "core/base/status.h"
#include "core/lookup/plan.h"

namespace rowcall {
namespace {

absl::Status Measure(benchmark::State& state,
                     absl::StatusOr<loadtest::Workload> workload) {
  RETURN_IF_ERROR(workload.status());
  ModelInfo model;
  for (loadtest::QuerySpec& spec : workload->queries) {
    RETURN_IF_ERROR(Complete(spec));
    model.tables.push_back({.name = spec.fixed.table,
                            .rows = spec.rows,
                            .base_rows = spec.rows,
                            .row_shape = {spec.dim}});
  }
  std::ranges::sort(model.tables, {}, &TableInfo::name);
  ASSIGN_OR_RETURN(
      const auto traffic,
      loadtest::Traffic::Create(*workload, model, {.ids_to_draw = 1 << 20}));
  const Plan::Options options{
      .layout = {.shards = static_cast<int>(state.range(0))}, .remote = true};

  const std::vector<std::byte> answers(16 << 20);
  Request request;
  int64_t number = 0;
  size_t bytes = 0;
  while (state.KeepRunning()) {
    traffic.Fill(number++, request.queries);
    ASSIGN_OR_RETURN(Plan plan, Plan::Create(request, model, options));
    Piece rest = answers;
    for (ShardCall& call : plan.calls()) {
      call.answer.Add(rest.first(call.answer_bytes));
      rest = rest.subspan(call.answer_bytes);
    }
    RETURN_IF_ERROR(plan.Merge().status());
    bytes += answers.size() - rest.size();
  }
  state.counters["answer_bytes"] = {static_cast<double>(bytes),
                                    benchmark::Counter::kAvgIterations};
  return absl::OkStatus();
}

void PlanAndMerge(benchmark::State& state,
                  absl::StatusOr<loadtest::Workload> workload) {
  const absl::Status status = Measure(state, std::move(workload));
  if (!status.ok()) state.SkipWithError(status.ToString().c_str());
}

constexpr const char* kRows =
    R"({"queries": [{"table": "t", "rows": 4e6, "dim": 64, "batch": 1024}]})";

void Shards(benchmark::internal::Benchmark* benchmark) {
  benchmark->RangeMultiplier(4)->Range(1, 256)->Unit(benchmark::kMicrosecond);
}

BENCHMARK_CAPTURE(PlanAndMerge, rows, loadtest::ParseWorkload(kRows))
    ->Apply(Shards);
BENCHMARK_CAPTURE(PlanAndMerge, rm1, loadtest::ReadWorkload("rm1"))
    ->Apply(Shards);
BENCHMARK_CAPTURE(PlanAndMerge, dlrm_v2, loadtest::ReadWorkload("dlrm-v2"))
    ->Apply(Shards);

}  // namespace
}  // namespace rowcall
