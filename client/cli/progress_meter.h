#ifndef ROWCALL_CLIENT_CLI_PROGRESS_METER_H_
#define ROWCALL_CLIENT_CLI_PROGRESS_METER_H_

#include <csignal>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "core/repository/repository.h"

namespace rowcall::cli {

// Shows on stderr how far a publish, compaction or export has come. Give
// callback() to the writer. While the meter exists, the first SIGINT or SIGTERM
// makes the writer give up and remove its files. Only one may exist at a time.
class ProgressMeter {
 public:
  ProgressMeter();
  ProgressMeter(const ProgressMeter&) = delete;
  ProgressMeter& operator=(const ProgressMeter&) = delete;
  ~ProgressMeter();

  // Must not be called once the meter is gone.
  Progress callback();

 private:
  absl::Status Show(std::string_view table, int64_t done, int64_t total);

  const bool terminal_;
  absl::Time next_;
  bool line_open_ = false;
  struct sigaction old_interrupt_ = {};
  struct sigaction old_terminate_ = {};
};

}  // namespace rowcall::cli

#endif  // ROWCALL_CLIENT_CLI_PROGRESS_METER_H_
