#ifndef ROWCALL_CLIENT_LOADTEST_TRAFFIC_H_
#define ROWCALL_CLIENT_LOADTEST_TRAFFIC_H_

#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/loadtest/workload.h"
#include "core/table/table_data.h"
#include "rowcall/description.h"
#include "rowcall/lookup.h"

namespace rowcall::loadtest {

// A workload's requests, all drawn in advance so that a run spends no time on
// them. They repeat once they run out. Thread-safe.
class Traffic {
 public:
  // Vectors for top-k repeat after this many, since each is slow to verify.
  static constexpr int64_t kRankedRequests = 4;

  struct Options {
    uint64_t seed = 0;
    // Draws only from this many of a table's first rows.
    int64_t max_rows = std::numeric_limits<int64_t>::max();
    int64_t max_ids = Limits().max_ids;  // In one request.
    // What to draw from for keyed tables, by table.
    std::map<std::string, Keys> keys;
    // Enough that the rows of one round are far more than a CPU's cache holds.
    int64_t ids_to_draw = int64_t{1} << 23;
  };

  // Each of the workload's queries must have passed Complete().
  static absl::StatusOr<Traffic> Create(const Workload& workload,
                                        const ModelInfo& model,
                                        const Options& options);

  // Sets `queries` to those of request `number`, and returns how many ids they
  // have or ask for. Pass an empty list or one that it filled before. The
  // queries borrow from this object.
  int64_t Fill(int64_t number, std::vector<Query>& queries) const;

 private:
  class Feed;

  std::vector<std::shared_ptr<const Feed>> feeds_;  // One for each query.
};

// The model's table of that name; the error lists those that it has.
absl::StatusOr<TableInfo> FindTable(const ModelInfo& model,
                                    const std::string& name);

}  // namespace rowcall::loadtest

#endif  // ROWCALL_CLIENT_LOADTEST_TRAFFIC_H_
