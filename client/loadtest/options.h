#ifndef ROWCALL_CLIENT_LOADTEST_OPTIONS_H_
#define ROWCALL_CLIENT_LOADTEST_OPTIONS_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/loadtest/connect.h"
#include "client/loadtest/recorder.h"
#include "client/loadtest/report.h"
#include "client/loadtest/workload.h"
#include "core/formats/synthetic.h"
#include "flags/command_line.h"
#include "flags/table_flags.h"
#include "rowcall/lookup.h"
#include "rowcall/router.h"

namespace rowcall::loadtest {

// Everything that the command line says.
struct Options {
  Router::Options cluster;
  Api api = Api::kAuto;
  Request envelope;

  // An empty table name stands for the model's only table.
  Workload workload;
  int64_t max_rows = std::numeric_limits<int64_t>::max();
  uint64_t seed = 0;
  int64_t ids_to_draw = 0;  // 0 to suit the cluster.
  std::string create;       // If set, write the tables there and send nothing.

  Load load;
  std::optional<double> sweep_p99_us;

  // Replies are verified against `repository`, `tables` or else the seed.
  bool verify = false;
  flags::TableFlags tables;
  std::string repository;
  uint64_t verify_seed = 0;
  Init verify_init = Init::kUniform;

  Thresholds thresholds;
  bool json = false;
  std::string html;
};

absl::StatusOr<Options> ParseOptions(flags::CommandLine& line);

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_OPTIONS_H_
